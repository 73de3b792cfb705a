"""Enumerating simulators, beside the breadth-first search that a user would write."""

import inspect
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import hodojax as hj
from benchmarks import harness

_KEYS = 8


def puzzle(key: jax.Array, tiles: jax.Array, action: jax.Array) -> tuple:
    """The 3×3 sliding puzzle, in which 0 is the gap."""
    gap = jnp.argmin(tiles)
    row = jnp.clip(gap // 3 + jnp.array([-1, 0, 1, 0])[action], 0, 2)
    to = 3 * row + jnp.clip(gap % 3 + jnp.array([0, 1, 0, -1])[action], 0, 2)
    return tiles.at[gap].set(tiles[to]).at[to].set(0), -1.0, False


def field(key: jax.Array, place: jax.Array, action: jax.Array) -> tuple:
    """An empty grid with a side of 1,000."""
    return jnp.clip(place + jnp.array([[-1, 0], [0, 1], [1, 0], [0, -1]])[action], 0, 999), 0, False


_MILLION = f"""
import jax, jax.numpy as jnp, hodojax as hj
{inspect.getsource(field)}
found = hj.enumerate_states(field, jnp.zeros((1, 2), int), 4)
assert found.index(found.states)[-1] == 10**6 - 1
"""
_MOVES = jax.jit(jax.vmap(jax.vmap(lambda s, a: puzzle(None, s, a)[0], (None, 0)), (0, None)))


def _plain(start: np.ndarray) -> np.ndarray:
    """The table of successors, from whole frontiers under jit and a dictionary of their bytes."""
    numbers, frontier, table = {start.tobytes(): 0}, [start], []
    while frontier:
        found, frontier = np.asarray(_MOVES(np.stack(frontier), np.arange(4))), []
        for state in found.reshape(-1, 9):
            if (name := state.tobytes()) not in numbers:
                numbers[name] = len(numbers)
                frontier.append(state)
            table.append(numbers[name])
    return np.reshape(table, (-1, 4))


def run(maps: Path | None) -> None:
    harness.heading("The 181,440 states of the sliding puzzle")
    start = np.arange(9, dtype=np.int32)
    own = harness.timed(lambda: hj.enumerate_states(puzzle, start[None], 4).mdp, 3)
    harness.show("hodojax", f"{own.seconds:.3f} s", "with the model, and compiling in every call")
    peer = harness.timed(lambda: _plain(start), 3)
    differ = np.mean(peer.result != np.asarray(own.result.successors)[..., 0])
    note = harness.require_agreement(differ, 0, "The table of successors")
    harness.show_peer("A plain search", peer, own, f"{note}, {peer.first:.1f} s at first", None)

    harness.heading("A million states, with their model, states and index")
    taken = harness.timed(lambda: harness.peak_memory(_MILLION), 0)
    harness.show(
        "Peak memory of the process", f"{taken.result / 1e6:,.0f} MB", f"{taken.first:.0f} s"
    )
    _four_rooms()


def _exact_steps(env: Any, params: Any) -> float:
    """By value iteration on its map, where a failed action is any one of the other three."""
    free, steps = np.asarray(env.env_map), np.zeros(env.env_map.shape)
    for _ in range(1000):
        ahead = np.array(
            [
                np.where(np.roll(free, -way, (0, 1)), np.roll(steps, -way, (0, 1)), steps)
                for way in np.asarray(env.directions)
            ]
        )
        steps = 1 + ahead.min(0) + 4 / 3 * params.fail_prob * (ahead.mean(0) - ahead.min(0))
        steps[tuple(env.goal_fixed.tolist())] = 0
    return steps[tuple(env.pos_fixed.tolist())]


def _four_rooms() -> None:
    import gymnax

    env, params = gymnax.make("FourRooms-misc")
    exact = _exact_steps(env, params)
    harness.heading(f"FourRooms' least expected steps, which are {exact:.2f}, with {_KEYS} keys")
    for samples in (4096, 2**20):
        steps = []
        for key in jax.random.split(jax.random.key(1), _KEYS):
            mdp = hj.enumerate_env(env, params, key=key, samples=samples).mdp
            steps.append(hj.hitting_costs(mdp, mdp.labels["end"][None]).cost[0, 0])
        worst = harness.relative_error(steps, np.full(_KEYS, exact))
        note = f"off at worst, with a sampling_error of {mdp.sampling_error:.1e}"
        harness.show(f"{samples:,} samples", f"{worst:.2%}", note)
