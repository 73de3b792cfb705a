"""The public grid worlds: drawn in text, generated or published. `terrain` gives their moves."""

import textwrap

import jax.numpy as jnp
import numpy as np
from jaxtyping import ScalarLike

from hodojax._runtime.arrays import Numbers, as_host_array, is_traced
from hodojax._runtime.checks import check_count, check_instance
from hodojax.envs.synthetic import generator
from hodojax.envs.terrain import ASCII, FREE, WALL, Portals, parse_terrain, terrain_mdp
from hodojax.model.mdp import MDP, rows_of

_MIRRORED_ROOMS = """
....g
.....
.....
##.##
....g
.....
.....
"""

_FOUR_ROOMS = """
.....#.....
.....#.....
...........
.....#.....
.....#.....
#.####.....
.....###.##
.....#.....
.....#.....
...........
.....#....g
"""


def gridworld(
    text: str | Numbers,
    *,
    slip: ScalarLike = 0.0,
    diagonal: bool = False,
    bump_reward: ScalarLike = 0.0,
    portals: Portals | None = None,
) -> MDP:
    """A grid drawn in text, or given as an array in which anything but 0 is a wall.

    `#` and `*` are walls, space and `.` are free, and `g` is a free cell that pays +1 on entry.
    States are the free cells in row-major order. Actions are up, right, down and left. A blocked
    move stays where it is, enters nothing and pays `bump_reward`.

    Args:
        slip: a move goes to each perpendicular side with probability `slip / 2`. May be traced.
        diagonal: add four diagonals, clockwise from up-right. They cost √2 and cut no corner.
        portals: for each portal's (row, column), a list of cells. A move that enters the portal
            ends at one of those, with equal chances, so the portal's own cell is never reached.
    """
    if not isinstance(text, str):
        return terrain_mdp(_array_terrain(text), slip, diagonal, bump_reward, portals)
    lines = text.splitlines()
    if len(lines) > 2 and not lines[0] and lines[-1].isspace() and len(lines[-1]) < len(lines[1]):
        lines = textwrap.dedent(text).splitlines()  # An indented triple-quoted string.
    rows = [(number, line) for number, line in enumerate(lines, 1) if line]
    return terrain_mdp(parse_terrain(rows, ASCII), slip, diagonal, bump_reward, portals)


def _array_terrain(walls: Numbers) -> np.ndarray:
    if isinstance(walls, list | tuple) and any(isinstance(row, str) for row in walls):
        raise ValueError("The grid must be one string; join its rows with newlines.")
    array = as_host_array(walls, "The grid")
    if is_traced(array) or array.ndim != 2 or np.isnan(array).any():
        raise ValueError("The grid must be one string, or a concrete array [rows, columns].")
    if array.all():
        raise ValueError("The grid has no free cell; those are its zeros.")
    return np.where(array, WALL, FREE).astype(np.int8)


def mirrored_rooms(*, slip: ScalarLike = 0.0) -> MDP:
    """Two equal rooms joined by one cell (Castro, 2020). A goal pays +1 and a bump -1."""
    return gridworld(_MIRRORED_ROOMS, slip=slip, bump_reward=-1.0)


def four_rooms(*, slip: ScalarLike = 0.0, diagonal: bool = False) -> MDP:
    """The 104-state maze of Sutton, Precup and Singh (1999), with a goal in the last corner."""
    return gridworld(_FOUR_ROOMS, slip=slip, diagonal=diagonal)


def rooms(
    count: int = 4, size: int = 7, *, seed: int = 0, slip: ScalarLike = 0.0, diagonal: bool = False
) -> MDP:
    """A connected maze of `count` by `count` square rooms, each `size` cells across.

    Doors are placed at random: those of a spanning tree, and in most of the other walls too.
    """
    check_count(count, "count")
    check_count(size, "size")
    rng = generator(seed)
    pitch = size + 1
    terrain = np.full((count * pitch - 1,) * 2, FREE, np.int8)
    terrain[size::pitch] = terrain[:, size::pitch] = WALL
    for row, column in np.ndindex(count, count):
        # Every room but the first opens up or to the left, which connects them all.
        must_open_up = column == 0 or (row > 0 and rng.random() < 0.5)
        if row > 0 and (must_open_up or rng.random() < 0.5):
            terrain[row * pitch - 1, column * pitch + rng.integers(size)] = FREE
        if column > 0 and (not must_open_up or rng.random() < 0.5):
            terrain[row * pitch + rng.integers(size), column * pitch - 1] = FREE
    return terrain_mdp(terrain, slip, diagonal)


def with_goals(mdp: MDP, cells: Numbers) -> MDP:
    """A grid in which the cells at these (row, column) positions also pay +1 on entry."""
    check_instance(mdp, "mdp", MDP)
    places = as_host_array(cells, "cells")
    if mdp.positions is None or places.ndim != 2 or places.shape[1] != 2:
        raise ValueError("Goal cells are a list of (row, column), for a model that has positions.")
    named = (np.asarray(mdp.positions)[:, None] == places).all(-1)
    if not named.any(0).all():
        row, column = places[named.any(0).argmin()]
        raise ValueError(f"Row {row}, column {column} is not a free cell; both count from 0.")
    goal, state = named.any(1), np.arange(mdp.num_states)
    successors = rows_of(mdp).table().targets
    entered = jnp.asarray(goal)[successors] & (successors != state[:, None, None])
    return mdp.replace(rewards=mdp.rewards + (mdp.probabilities * entered).sum(-1))
