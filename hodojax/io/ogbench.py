"""The mazes of OGBench (Park et al., 2025), as models of their cells."""

import re
from functools import partial
from typing import Any

import numpy as np

from hodojax.envs.grids import gridworld
from hodojax.io import live
from hodojax.model.mdp import MDP

ABOUT = (
    "This models the maze's cells, and not the body that moves in it. A move to the next cell "
    "costs 1, and the positions are the cells' centres (x, y)."
)
_JUMPS = 100
_NAME = re.compile(r"((?:visual-)?(?:point|ant|humanoid)maze-\w+)(?:-[\w-]+)?-v(\d+)")


def maze_id(name: str) -> str | None:
    """The id of the maze that one of OGBench's environments or data sets is named after."""
    match = _NAME.fullmatch(name)
    return match and f"{match[1]}-v{match[2]}"


def is_maze(env: Any) -> bool:
    return hasattr(env, "maze_map") and hasattr(env, "ij_to_xy")


def maze_model(wrapped: Any) -> MDP:
    env = wrapped.unwrapped
    if hasattr(env, "get_agent_ball_xy"):
        raise ValueError("Here the goal is for a ball, which a model of the cells leaves out.")
    jumps = env._teleport_info or {}
    portals = dict.fromkeys(jumps.get("teleport_in_ijs", ()), jumps.get("teleport_out_ijs", ()))
    grid = gridworld(env.maze_map, portals=portals)
    cells = np.asarray(grid.positions).tolist()
    live.check(wrapped, partial(_play, [(i, j) for i, j in cells], portals))
    centres = np.array([env.ij_to_xy(cell) for cell in cells], float)
    return grid.replace(positions=centres, state_names=[f"cell ({i}, {j})" for i, j in cells])


def _play(cells: list[tuple[int, int]], portals: dict, env: Any) -> None:
    """One step from the centre of a cell stays in it, or jumps to each of its exits alike."""
    maze, rng = env.unwrapped, np.random.default_rng(0)
    passed_on = live.spy(maze, "step")

    def moves(cell: tuple[int, int]) -> live.Moves:
        exits = portals.get(cell, [cell])
        return {0: {live.outcome(tuple(to)): exits.count(to) / len(exits) for to in exits}}

    def step(_only_action: int) -> tuple[live.Outcome, bool]:
        action = rng.uniform(-0.1, 0.1, maze.action_space.shape).astype(np.float32)
        *_, ended, timed_out, info = env.step(action.copy())
        if not np.array_equal([arguments[0] for arguments, _ in passed_on], [action]):
            raise live.Departure("the body does not get the action that was given")
        passed_on.clear()
        lost = ended and not info.get("success")
        return live.outcome(maze.xy_to_ij(maze.get_xy()), 0, lost), ended or timed_out

    def reset() -> tuple[int, int]:
        env.reset()
        return maze.xy_to_ij(maze.get_xy())

    trial = live.Trial(moves, None, reset, step)
    for cell in cells * 2 + [*portals] * _JUMPS:
        maze.set_xy(np.array(maze.ij_to_xy(cell), float))
        trial.state = cell
        trial.step(0)
    trial.check_frequencies()
