"""The `MDP` pytree."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Int, Real

from hodojax._numerics.rows import sum_rows
from hodojax._runtime.arrays import Numbers, as_array, as_host_array, float_dtype, to_device
from hodojax._runtime.checks import check_indices, check_instance, check_shape
from hodojax._runtime.memory import require_memory
from hodojax.model import checks
from hodojax.model.locating import locate
from hodojax.model.packing import Matrices, Sparse, Width, read_dense

TABLE = "successors", "probabilities", "rewards", "costs"
NOTES = "positions", "initial", "labels"
"""What a model may say about its states, besides their names. No solver reads it."""

STACKED = "This MDP is a stack of models; map over it with jax.vmap."


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class MDP:
    """A finite Markov decision process. Build one with any of the `from_` methods.

    Attributes:
        successors: the next states, or None in the matrix layout.
        probabilities: beside `successors`, or the matrix P[s, a, s'].
        rewards: for discounted problems. A given reward of `-inf` becomes a cost of `inf`.
        costs: 0 or more, for hitting costs. `inf` marks an action as unavailable. Its reward and
            row may then be anything, and are replaced if they are invalid. A cost that is minus
            its reward may be negative, and the model then has no hitting costs.
        positions: a point for each state, for pictures and `locate`. On a grid, (row, column).
        initial: the start distribution.
        state_names: a name for each state.
        labels: sets of states, as a boolean mask [S] for each name.
    """

    successors: Int[Array, "states actions width"] | None
    probabilities: Float[Array, "states actions width"]
    rewards: Float[Array, "states actions"]
    costs: Float[Array, "states actions"]
    positions: Real[Array, "states 2"] | None = None
    initial: Float[Array, " states"] | None = None
    state_names: tuple[str, ...] | None = None
    labels: Mapping[str, Bool[Array, " states"]] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        for name, value in _checked(self).items():
            object.__setattr__(self, name, value)

    @classmethod
    def from_dense(
        cls,
        P: Matrices,
        rewards: Matrices | Sparse | None = None,
        *,
        costs: Numbers | None = None,
        layout: Literal["SAS", "ASS"] = "SAS",
        width: Width = "auto",
        positions: Numbers | None = None,
        initial: Numbers | None = None,
        state_names: Sequence[str] | None = None,
        labels: Mapping[str, Numbers] | None = None,
    ) -> MDP:
        """A model from its transition matrix.

        Args:
            P: P[s, a, s'], or P[a, s, s'] with `layout="ASS"` as in pymdptoolbox. A list of
                SciPy sparse matrices holds one [S, S] for each action, whatever the layout.
            rewards: [S, A] in either layout, [S] or one number; default 0. Rewards shaped like P
                depend on the next state and are averaged over it. `-inf` marks an action as
                unavailable, as in QuantEcon.
            costs: [S, A], [S] or one number; default 1.
            width: "auto" packs a concrete matrix with narrow rows into a successor table, an
                integer fixes the table's width so that models stack, and None keeps the matrix.
        """
        arrays = read_dense(P, rewards, costs, layout, width)
        fields: tuple = *arrays, costs, positions, initial, state_names, labels
        return cls(*fields)

    @classmethod
    def from_successors(
        cls,
        successors: Numbers,
        probabilities: Numbers,
        rewards: Numbers | None = None,
        *,
        costs: Numbers | None = None,
        positions: Numbers | None = None,
        initial: Numbers | None = None,
        state_names: Sequence[str] | None = None,
        labels: Mapping[str, Numbers] | None = None,
    ) -> MDP:
        """A model from a successor table: two arrays [S, A, K].

        Pad short rows with probability 0 on any state. Repeated successors add up.
        """
        table = as_array(successors, "successors")
        notes = positions, initial, state_names, labels
        fields: tuple = table, probabilities, rewards, costs, *notes
        return cls(*fields)

    @classmethod
    def from_sparse(
        cls,
        P: Sparse,
        choice_states: Numbers,
        rewards: Numbers | None = None,
        *,
        costs: Numbers | None = None,
        positions: Numbers | None = None,
        initial: Numbers | None = None,
        state_names: Sequence[str] | None = None,
        labels: Mapping[str, Numbers] | None = None,
    ) -> MDP:
        """A model from one sparse row for each action of each state, however their numbers vary.

        A state's actions are numbered in the order of its rows, and those that it lacks cost `inf`.
        A state with no row gets one action, which stays put, pays 0 and costs 1.

        Args:
            P: a SciPy sparse matrix [choices, S].
            choice_states: the state of each row, in any order.
            rewards, costs: [choices] or one number; default 0 and 1. These may be traced.
        """
        from hodojax.model.choices import read_sparse
        from hodojax.model.ragged import from_choices  # It builds on this class.

        notes = {"positions": positions, "initial": initial, "labels": labels}
        choices = read_sparse(P, choice_states, rewards, costs)
        return from_choices(choices, notes | {"state_names": state_names})

    @classmethod
    def from_transitions(
        cls, transitions: object, *, cell_size: float | None = None, pessimism: float = 0.0
    ) -> MDP:
        """The best estimate of the model behind a recording. It warns of what was never seen.

        Each recorded action costs 1, and one that was never recorded in a state costs `inf`. States
        from which no step was recorded are absorbing, and have the label "unseen", or "end" if
        episodes end there.

        Args:
            transitions: `Transitions`, or anything that `load_transitions` takes. Observations that
                recur are the states, and points of a plane fall into cells. Actions are numbers or
                vectors. Those in a plane become eight directions, the kth at k × 45°.
            cell_size: says that observations begin with a position, and sets the side of its cells.
            pessimism: how much doubt adds to the costs. Pass 1 to act on the model's policy, which
                then does not bet on a few lucky samples.
        """
        from hodojax.experience.estimate import from_transitions  # It builds on this class.

        return from_transitions(transitions, cell_size, pessimism)

    @property
    def num_states(self) -> int:
        """S."""
        return self.probabilities.shape[-3]

    @property
    def num_actions(self) -> int:
        """A, which counts those that are unavailable too."""
        return self.probabilities.shape[-2]

    @property
    def width(self) -> int | None:
        """The width of the successor table, or None in the matrix layout."""
        return None if self.successors is None else self.successors.shape[-1]

    @property
    def dtype(self) -> np.dtype:
        """The precision in which this model is solved."""
        return self.probabilities.dtype

    def replace(self, **changes: Numbers | Sequence[str] | Mapping[str, Numbers] | None) -> MDP:
        """A checked copy with some attributes changed."""
        return dataclasses.replace(self, **changes)  # type: ignore[arg-type]

    def astype(self, dtype: DTypeLike) -> MDP:
        """A copy in float32, or in float64 where JAX has it enabled."""
        if np.dtype(dtype) not in (np.float32, jax.dtypes.canonicalize_dtype(np.float64)):
            raise ValueError(f"dtype must be float32, or float64 with jax_enable_x64; got {dtype}.")
        return self._cast(np.dtype(dtype))

    def _cast(self, dtype: np.dtype) -> MDP:
        rows, rewards, costs = (as_host_array(getattr(self, name), name) for name in TABLE[1:])
        rewards, costs = checks.payoffs(rewards, costs, rows.shape[:2], dtype)
        rows = checks.keep_support(rows, dtype)
        return self.replace(
            probabilities=rows, rewards=rewards.astype(dtype), costs=costs.astype(dtype)
        )

    def to_dense(self) -> Float[Array, "states actions states"]:
        """The matrix P[s, a, s']."""
        if self.width is None:
            return self.probabilities
        shape = self.num_states, self.num_actions, self.num_states
        size = np.prod(shape, dtype=float) * self.dtype.itemsize
        require_memory(size, f"A matrix of shape {shape}", "Use the successor table instead.")
        state, action, _ = np.indices((*shape[:2], 1), sparse=True)
        empty = jnp.zeros(shape, self.dtype)
        return empty.at[state, action, self.successors].add(self.probabilities)

    def locate(self, points: Numbers) -> Int[Array, "..."]:
        """The state at the position nearest to each point: [..., 2] to [...].

        A point that is not finite is refused, or under a JAX transformation gives −1.
        """
        return locate(self.positions, points)

    def expect(self, values: Numbers) -> Float[Array, "... states actions"]:
        """The expected value at the next state: [..., S] to [..., S, A].

        Rows are normalised. An infinite value counts only where it has positive probability.
        """
        array = as_array(values, "values")
        if array.shape[-1:] != (self.num_states,):
            raise ValueError(f"values must end in {self.num_states} states; got {array.shape}.")
        return self._expect(jnp.asarray(array, float_dtype(array, np.zeros(0, self.dtype))))

    def _expect(self, values: jax.Array) -> jax.Array:
        return _expect(self, values)

    def __repr__(self) -> str:
        if np.ndim(self.probabilities) < 3:  # JAX may fill a pytree with placeholders.
            return "MDP(...)"
        layout = "matrix" if self.width is None else f"table of width {self.width}"
        return f"MDP({self.num_states} states, {self.num_actions} actions, {layout}, {self.dtype})"


def dynamics(mdp: MDP) -> MDP:
    """The padded table without the notes and names, so that they cause no recompilation."""
    if not isinstance(mdp, MDP):
        raise TypeError(f"Expected an MDP, got {type(mdp).__name__}; see MDP.from_dense.")
    if (probabilities := mdp.probabilities).ndim != 3:
        raise ValueError(STACKED)
    return unchecked(mdp.successors, probabilities, mdp.rewards, mdp.costs)


def unchecked(
    successors: jax.Array | None, probabilities: jax.Array, rewards: jax.Array, costs: jax.Array
) -> MDP:
    """A model from device arrays that already have the right shapes and dtypes."""
    return _unflatten(None, (successors, probabilities, rewards, costs, None, None, {}))


def with_finite_rewards(mdp: MDP, rewards: Float[Array, "states actions"]) -> MDP:
    """A copy with traced rewards that mark no action as unavailable, so the costs stay concrete."""
    mdp = copy.copy(mdp)
    vars(mdp).update(rewards=to_device(rewards, mdp.dtype))
    return mdp


def is_valid(mdp: MDP, adds_costs: bool = True) -> Bool[Array, ""]:
    """The constructor's checks as a flag, for models that were built from traced values."""
    valid = checks.is_distribution(mdp.probabilities)
    valid &= jnp.all(checks.is_cost(mdp.costs, adds_costs)) & jnp.all(jnp.isfinite(mdp.rewards))
    if mdp.successors is not None:
        valid &= jnp.all((mdp.successors >= 0) & (mdp.successors < mdp.num_states))
    return valid


@jax.jit
def _expect(mdp: MDP, values: jax.Array) -> jax.Array:
    rows = mdp.probabilities / mdp.probabilities.sum(-1, keepdims=True)
    if mdp.successors is not None:

        def term(p: jax.Array, successor: jax.Array) -> jax.Array:
            value = values[..., successor]
            finite = jnp.isfinite(value)  # Separately, so that no derivative meets 0 × inf.
            return p * jnp.where(finite, value, 0) + jnp.where(finite | (p == 0), 0, value)

        return sum_rows(rows, mdp.successors, term)

    def mean(of: jax.Array) -> jax.Array:
        return jnp.einsum("sat,...t->...sa", rows, of.astype(rows.dtype), precision="highest")

    result = mean(jnp.where(jnp.isinf(values), 0, values))
    for infinity in (jnp.inf, -jnp.inf):
        result += jnp.where(mean(values == infinity) > 0, infinity, 0)
    return result


def _checked(mdp: MDP) -> dict[str, object]:
    """The attributes of a new model, checked, with defaults filled in and on the device."""
    given = [(name, getattr(mdp, name)) for name in TABLE]
    successors, probabilities, rewards, costs = (
        None if value is None else as_host_array(value, name) for name, value in given
    )
    assert probabilities is not None
    shape = probabilities.shape
    if successors is None:
        checks.check_matrix_shape(shape, "SAS")
    elif len(shape) != 3 or 0 in shape or successors.shape != shape:
        raise ValueError(
            "successors and probabilities must both have shape [states, actions, width]; "
            f"got {successors.shape} and {shape}."
        )

    dtype = float_dtype(probabilities, rewards, costs)
    rewards, costs = checks.payoffs(rewards, costs, (shape[0], shape[1]), dtype)
    successors, probabilities = checks.repair_unavailable(
        successors, probabilities, costs == np.inf
    )
    if successors is not None:
        check_indices(successors, "successor", 0, shape[0] - 1, ("state", "action"))
    checks.check_distribution(probabilities, "The probabilities", ("state", "action"))

    return checked_notes(vars(mdp), shape[0], dtype) | {
        "successors": None if successors is None else to_device(successors, np.int32),
        "probabilities": to_device(checks.keep_support(probabilities, dtype), dtype),
        "rewards": to_device(rewards, dtype),
        "costs": to_device(costs, dtype),
    }


def checked_notes(given: Mapping[str, Any], num_states: int, dtype: np.dtype) -> dict[str, Any]:
    """The `NOTES` and `state_names` among some attributes, checked and on the device."""
    positions, initial, labels, names = (given.get(name) for name in (*NOTES, "state_names"))
    if positions is not None:
        positions = as_host_array(positions, "positions")
        check_shape(positions, "positions", (num_states, 2))
        on_grid = jnp.issubdtype(positions.dtype, jnp.integer)
        positions = to_device(positions, np.int32 if on_grid else dtype)
    if initial is not None:
        initial = as_host_array(initial, "initial")
        check_shape(initial, "initial", (num_states,))
        checks.check_distribution(initial, "The initial probabilities", ())
        initial = to_device(initial, dtype)
    if names is not None:
        check_instance(names, "state_names", Iterable)
        names = tuple(map(str, np.ravel(names) if isinstance(names, np.ndarray) else names))
        check_shape(names, "state_names", (num_states,))
    labels = {} if labels is None else labels
    check_instance(labels, "labels", Mapping)
    masks = {}
    for name, value in labels.items():
        check_instance(name, "A label's name", str)
        mask = as_array(value, f"The label {name!r}")
        if mask.dtype != bool or mask.shape != (num_states,):
            raise ValueError(
                f"The label {name!r} must be a boolean mask [{num_states}]; got {mask.dtype} of "
                f"shape {mask.shape}."
            )
        masks[str(name)] = to_device(mask, bool)
    labels = dict(sorted(masks.items()))  # As JAX would.
    return {"positions": positions, "initial": initial, "labels": labels, "state_names": names}


def _flatten(mdp: MDP) -> tuple[list[tuple], tuple[str, ...] | None]:
    return [(jax.tree_util.GetAttrKey(n), getattr(mdp, n)) for n in TABLE + NOTES], mdp.state_names


def _unflatten(state_names: tuple[str, ...] | None, arrays: Iterable[object]) -> MDP:
    # JAX rebuilds pytrees from gradients, stacks and placeholders, so this path checks nothing.
    mdp = object.__new__(MDP)
    vars(mdp).update(zip(TABLE + NOTES, arrays, strict=True), state_names=state_names)
    return mdp


jax.tree_util.register_pytree_with_keys(MDP, _flatten, _unflatten)
