"""What makes a model valid. Shapes are always checked; values are checked when concrete."""

from functools import reduce

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from hodojax._runtime.arrays import AnyArray, is_traced, namespace, sum_last
from hodojax._runtime.checks import Axes, check_choice, refuse

ROW_TOLERANCE = 1e-4
"""How far a row may sum from 1. Files round their probabilities; solvers normalise the rows."""

STACKED = "This MDP is a stack of models; map over it with jax.vmap."
_PAIR = "state", "action"


def is_cost(costs: AnyArray, adds_costs: bool = True) -> AnyArray:
    """Which costs a method can take. One that does not add them up asks only if they are inf."""
    return costs >= 0 if adds_costs else costs > -np.inf


def is_distribution(rows: Float[Array, "... outcomes"]) -> Bool[Array, ""]:
    """Whether every row is a probability distribution; for values that could not be checked."""
    return jnp.all(rows >= 0) & jnp.all(abs(rows.sum(-1) - 1) <= 2 * ROW_TOLERANCE)


def check_distribution(rows: AnyArray, name: str, axes: tuple[str, ...]) -> None:
    """Each row along the last axis must be a probability distribution."""
    if is_traced(rows):
        return
    at = " at {place}" if axes else ""
    refuse(~(rows >= 0), rows, f"{name}{at} include {{value}}; each must lie in [0, 1].", axes)
    total = rows.sum(-1, dtype=np.float64)
    bad = ~(abs(total - 1) <= ROW_TOLERANCE)
    refuse(bad, total, f"{name}{at} sum to {{value}}, not 1; normalise them.", axes)


def check_matrix_shape(shape: tuple[int, ...], layout: str) -> None:
    """P must have the shape that its layout promises."""
    check_choice(layout, "layout", ("SAS", "ASS"))
    if len(shape) != 3 or 0 in shape:
        raise ValueError(f"P must have three non-empty axes ({layout}); got shape {shape}.")
    if shape[layout.index("S")] != shape[2]:
        other = "ASS" if layout == "SAS" else "SAS"
        fits = shape[other.index("S")] == shape[2]
        raise ValueError(
            f"P has shape {shape}, but layout={layout!r} needs its two state axes to be equal."
            + (f" The state and action axes look swapped: pass layout={other!r}." if fits else "")
        )


def place_of(first_choice: np.ndarray, choice: int, *_: int) -> str:
    """The state and the action of a choice, given where each state's choices begin."""
    state = np.searchsorted(first_choice, choice, "right") - 1
    return f"state {state}, action {choice - first_choice[state]}"


def per_action(values: AnyArray, name: str, shape: tuple[int, int]) -> AnyArray:
    """Spread one number, or one per state, over [S, A]."""
    if values.shape not in ((), shape[:1], shape):
        swapped = values.shape == shape[::-1]
        raise ValueError(
            f"{name} has shape {values.shape}; it must be [states, actions] = {shape}, "
            "[states] or one number." + (" The axes look swapped: transpose it." if swapped else "")
        )
    return namespace(values).broadcast_to(values[:, None] if values.ndim == 1 else values, shape)


def payoffs(
    rewards: AnyArray | None,
    costs: AnyArray | None,
    shape: tuple[int, int],
    dtype: np.dtype,
    axes: Axes = _PAIR,
) -> tuple[AnyArray, AnyArray]:
    """Checked rewards and costs [S, A], in which only a cost of inf marks an unavailable action."""
    rewards = per_action(np.zeros(()) if rewards is None else rewards, "rewards", shape)
    costs = per_action(np.ones(()) if costs is None else costs, "costs", shape)
    if is_traced(rewards):  # The costs are about to be traced too, so check them while we can.
        check_payoffs(np.zeros(()), costs, axes)
        check_range(np.zeros(()), costs, dtype, axes)
    costs = overwrite(costs, np.inf, rewards == -np.inf)
    rewards = overwrite(rewards, 0, costs == np.inf, ~(abs(rewards) <= np.finfo(dtype).max))
    check_payoffs(rewards, costs, axes)
    check_range(rewards, costs, dtype, axes)
    return rewards, costs


def overwrite(array: AnyArray, fill: AnyArray | float, *masks: AnyArray) -> AnyArray:
    """`fill` where all the masks hold. If a concrete one is empty, nothing new is traced."""
    if any(map(is_empty, masks)):
        return array
    xp = namespace(array, *masks)
    return xp.where(reduce(xp.logical_and, masks), fill, array)


def is_empty(mask: AnyArray) -> bool:
    """Whether a mask is known to hold nowhere."""
    return not (is_traced(mask) or np.any(np.asarray(mask)))


def faulty_rows(rows: AnyArray) -> AnyArray:
    """Which rows along the last axis are not probability distributions."""
    with np.errstate(invalid="ignore", over="ignore"):
        rows = namespace(rows).where(rows >= 0, rows, np.nan)
        total = sum_last(rows) if is_traced(rows) else rows.sum(-1, dtype=np.float64)
    return ~(abs(total - 1) <= ROW_TOLERANCE)


def repair_unavailable(
    successors: AnyArray | None, rows: AnyArray, unavailable: AnyArray
) -> tuple[AnyArray | None, AnyArray]:
    """Give each unavailable action a valid row, so that no solver has to look away from it."""
    if is_empty(unavailable):
        return successors, rows
    state, slot = np.arange(len(rows))[:, None, None], np.arange(rows.shape[-1])
    unavailable = unavailable[..., None]
    certain = slot == (state if successors is None else 0)
    rows = overwrite(rows, certain, unavailable, faulty_rows(rows)[..., None])
    if successors is not None:
        outside = (successors < 0) | (successors >= len(rows))
        successors = overwrite(successors, state.astype(successors.dtype), unavailable, outside)
    return successors, rows


def check_payoffs(rewards: AnyArray, costs: AnyArray, axes: Axes = _PAIR) -> None:
    """Rewards must be finite. A cost is negative only in a model whose rewards are its costs."""
    message = "The reward at {place} is {value}; it must be finite, or -inf if it is unavailable."
    refuse(~(abs(rewards) < np.inf), rewards, message, axes)
    message = "The cost at {place} is {value}; costs must be 0 or more, or inf."
    refuse(~is_cost(costs) & (costs != 0 - rewards), costs, message, axes)


def refuse_negative_costs(costs: AnyArray, axes: Axes = _PAIR) -> None:
    """For methods that add costs up, since circling at a gain would have no least cost."""
    message = (
        "The cost at {place} is {value}, and hitting costs need costs of 0 or more. Ask for "
        "discounted values, or count steps: use mdp.replace(costs=1), or read the file with "
        "reward_model=False."
    )
    if not is_traced(costs):
        refuse(np.asarray(costs) < 0, np.asarray(costs), message, axes)


def refuse_free_steps(costs: AnyArray, method: str) -> None:
    """For methods that take a cost of 0 to mean arrival, which circling for free is not."""
    message = (
        f"The action at {{place}} is a free step, and {method} needs costs above 0. Give such "
        "steps a small cost."
    )
    refuse_negative_costs(costs)
    if not is_traced(costs):
        refuse(np.asarray(costs) == 0, np.asarray(costs), message)


def check_range(rewards: AnyArray, costs: AnyArray, dtype: np.dtype, axes: Axes) -> None:
    """Storing in `dtype` must not turn a cost into 0, or a finite number into inf."""
    info = np.finfo(dtype)
    message = f"at {{place}} is {{value}}, beyond the range of {dtype}; rescale, or use float64."
    refuse(abs(rewards) > info.max, rewards, f"The reward {message}", axes)
    beyond = ((costs > 0) & (costs < info.tiny)) | ((costs > info.max) & (costs < np.inf))
    refuse(beyond, costs, f"The cost {message}", axes)


def least_probability(dtype: np.dtype) -> float:
    """The least that is stored as it was given."""
    return float(np.finfo(dtype).tiny) ** 0.8


def keep_support(rows: AnyArray, dtype: np.dtype) -> AnyArray:
    """Probabilities in `dtype`. One that could underflow is raised, so that it stays possible."""
    least = least_probability(dtype)
    if is_traced(rows):
        return rows.astype(dtype)
    stored = rows.astype(dtype)
    return np.where((rows > 0) & (stored < least), dtype.type(least), stored)
