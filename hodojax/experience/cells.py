"""`MDP.from_transitions`: from recorded positions and actions to numbered cells and directions."""

import warnings

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from hodojax._runtime.arrays import first_index, fixed_sample, is_traced
from hodojax._runtime.checks import check_scalar
from hodojax.experience.counting import Steps, count_model, far_moves
from hodojax.experience.transitions import Transitions, as_transitions, state_count
from hodojax.model.mdp import MDP

Points = Float[np.ndarray, "n 2"]

DIRECTIONS = 8
_STEPS_ACROSS = 10
_MOST_CELLS = 10**8
"""In the box around the recording."""


def from_transitions(source: object, cell_size: float | None, pessimism: float) -> MDP:
    mdp, unseen = counted_cells(source, cell_size, pessimism)[:2]
    if unseen:
        warnings.warn(unseen, stacklevel=3)
    return mdp


def counted_cells(
    source: object, cell_size: float | None = None, pessimism: float = 1.0
) -> tuple[MDP, str, float | None]:
    """The model, what was never seen in words, and the size of its cells."""
    data = as_transitions(source)
    if is_traced(data, cell_size, pessimism):
        raise ValueError("Counting transitions needs concrete arrays; call it outside jit.")
    check_scalar(pessimism, "pessimism", 0, np.inf, "[)")
    data, positions = jax.tree.map(np.asarray, data), None
    if data.observations.ndim == 1 and data.observations.dtype.kind in "iu" and cell_size is None:
        now, then, size = data.observations, data.next_observations, state_count(data, None)
        steps = Steps(now, data.actions, then, data.rewards, data.terminals)
    else:
        points = _positions(data)
        cell_size = _default_size(*points) if cell_size is None else cell_size
        check_scalar(cell_size, "cell_size", 0, np.inf, "()")
        now, then, positions = _cells(*points, float(cell_size))
        jumps = far_moves(*points) & ~data.terminals
        actions, aimed = _numbered_actions(data, *points, jumps), data.actions.ndim == 1
        steps = Steps(now, actions, then, data.rewards, data.terminals, jumps, aimed)
        size = len(positions)

    shape = size, DIRECTIONS if data.actions.ndim > 1 else int(data.actions.max()) + 1
    found = count_model(steps, shape, float(pessimism))
    if positions is not None and cell_size and len(found.costs) > size:  # The sink is off the map.
        positions = np.vstack([positions, positions.min(0) - 2 * cell_size])
    labels = {"end": ~found.samples.any(1) & ~found.unseen, "unseen": found.unseen}
    labels = {name: mask for name, mask in labels.items() if mask.any()}
    table, costs = (found.successors, found.probabilities, found.rewards), found.absorbing_costs
    mdp = MDP.from_successors(*table, costs=costs, positions=positions, labels=labels)
    return mdp, _unseen(costs, labels.get("unseen")), cell_size


def _positions(data: Transitions) -> tuple[Points, Points]:
    """The first two numbers of each observation."""
    if data.observations.ndim > 2:
        raise ValueError(
            "Cells need observations [N, k] that begin with a position; got shape "
            f"{data.observations.shape}. For images, use train_distance."
        )
    now, then = (
        np.ascontiguousarray(x.reshape(len(x), -1)[:, :2], np.result_type(x, np.float32))
        for x in (data.observations, data.next_observations)
    )
    for points in (now, then):
        if not np.isfinite(points).all():
            row = first_index(~np.isfinite(points))[0]
            raise ValueError(f"The position at transition {row} is not finite.")
    if now.shape[1] == 1:
        now, then = (np.pad(x, [(0, 0), (0, 1)]) for x in (now, then))
    return now, then


def _default_size(now: Points, then: Points) -> float:
    """1 for whole numbers. Otherwise the power of 2 nearest to ten steps, if the range has room."""
    rows = fixed_sample(len(now), 100_000)
    lengths = np.linalg.norm(then[rows] - now[rows], axis=1)
    if not lengths.any() or np.all(now[rows] % 1 == 0):
        return 1.0
    size = min(_STEPS_ACROSS * np.median(lengths[lengths > 0]), np.ptp(now[rows], 0).max() / 12)
    return float(2 ** np.round(np.log2(size or 1)))


def _cells(now: Points, then: Points, size: float) -> tuple[np.ndarray, np.ndarray, Points]:
    """The cell of each point, and the cells' centres.

    The lattice has a centre or a corner at the origin, whichever needs fewer cells. That lines it
    up with the walls of a maze, so that no cell joins their two sides.
    """
    sample = now[fixed_sample(len(now), 100_000)] / size
    shifts = np.array([(0.5, 0.5), (0, 0), (0.5, 0), (0, 0.5)], now.dtype)
    shift = min(shifts, key=lambda x: len(np.unique(np.floor(sample + x) @ [1, 1j])))
    cells = [np.floor(points.T / size + shift[:, None], order="C") for points in (now, then)]
    low = np.minimum(*(x.min(1) for x in cells))
    box = np.maximum(*(x.max(1) for x in cells)).astype(float) - low + 1
    if not box.prod() <= _MOST_CELLS:
        raise ValueError(
            f"The recording spans {box[0]:,.0f} by {box[1]:,.0f} cells of size {size:g}, and "
            f"{_MOST_CELLS:,} is the most. Raise cell_size."
        )
    height, width = box.astype(int)
    indices = ((x - low[:, None]).astype(np.int32) for x in cells)
    first, second = (row * np.int32(width) + column for row, column in indices)
    visited = np.zeros(height * width, bool)
    visited[first] = visited[second] = True
    number = np.cumsum(visited, dtype=np.int32) - 1
    centres = (np.argwhere(visited.reshape(height, width)) + low + 0.5 - shift) * size
    return number[first], number[second], centres


def _numbered_actions(
    data: Transitions, now: Points, then: Points, jumps: Bool[np.ndarray, " n"]
) -> Int[np.ndarray, " n"]:
    """Action k points k × 45° from the first axis towards the second.

    Where an action is no plane vector, as with an ant's torques, the step's own heading stands in.
    A jump's heading says nothing about what was done, so jumps are dealt out in turn.
    """
    if data.actions.ndim == 1:
        return data.actions
    steers = data.actions.shape[1] == 2
    x, y = (data.actions if steers else then - now).T
    nearest = np.rint(np.arctan2(y, x) * (DIRECTIONS / 2 / np.pi)).astype(np.int32)
    if not steers:
        nearest[jumps] = np.arange(np.count_nonzero(jumps))
    return nearest % DIRECTIONS


def _unseen(costs: np.ndarray, stranded: np.ndarray | None) -> str:
    parts = []
    if lacking := np.count_nonzero(costs == np.inf):
        parts.append(
            f"{lacking:,} of the {costs.size:,} pairs of a state and an action were never "
            "recorded. Each has a cost of inf."
        )
    if stranded is not None:
        parts.append(
            f"No step was recorded from {stranded.sum():,} of the {len(costs):,} states. They are "
            "absorbing, and have the label 'unseen'."
        )
    if rare := np.count_nonzero((costs > 2) & (costs < np.inf)):
        parts.append(f"{rare:,} pairs were seen so seldom that they cost over twice a step.")
    return " ".join(parts)
