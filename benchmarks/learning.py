"""Goal-conditioned Q-learning, beside loops compiled by Numba."""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numba
import numpy as np

import hodojax as hj
from benchmarks import harness
from benchmarks.maps import maze
from hodojax.jobs.workloads import SLIP

_TARGET = 0.01


def run(maps: Path | None) -> None:
    accuracy()
    speed(maps)


def accuracy(steps: int = 10_000_000, seeds: range = range(11, 14)) -> None:
    """Each seed has a maze of its own, and none helped to choose the defaults."""
    errors = []
    for seed in seeds:
        mdp, key = hj.envs.rooms(8, 3, seed=seed, slip=SLIP), jax.random.key(seed)
        counted = hj.Transitions.from_mdp(mdp, key, num_steps=steps).to_mdp(mdp.num_states)
        found = hj.goal_q_learning(mdp, key, num_steps=steps), hj.hitting_costs(counted)
        errors.append([_error(np.asarray(hj.hitting_costs(mdp).cost), x.cost) for x in found])
    harness.heading(f"Mean relative error after {steps:,} transitions, on {len(seeds)} mazes")
    for name, each in zip(("Q-learning", "Planning on counts"), np.transpose(errors), strict=True):
        harness.show(name, f"{each.mean():.2%}", f"worst {each.max():.2%}")


def _error(exact: np.ndarray, cost: Any) -> float:
    """A pair that was given no finite cost counts as wholly wrong."""
    found = np.nan_to_num(np.asarray(cost), posinf=0)
    return float(np.mean(abs(found[exact > 0] / exact[exact > 0] - 1)))


def speed(maps: Path | None) -> None:
    mdp, name = maze("room-32-32-4", maps, SLIP)
    exact, key = np.asarray(hj.hitting_costs(mdp).cost), jax.random.key(0)
    model = np.asarray(mdp.successors), np.asarray(mdp.probabilities, float).cumsum(-1)
    error = partial(_error, exact)

    def learn(steps: int, **options: Any) -> Callable[[], Any]:
        return lambda: hj.goal_q_learning(mdp, key, num_steps=steps, **options).cost

    harness.heading(f"Time to a mean relative error of {_TARGET:.0%}: {name}")
    steps = next(n for n in range(10**6, 10**8, 10**6) if error(learn(n)()) <= _TARGET)
    jax.clear_caches()  # The search has compiled it.
    own = harness.timed(learn(steps), 3)
    harness.show_own(own, f"{steps:,} transitions")
    peers = {
        "Numba, every goal": (every_goal, 10**6, [(h, 1.0) for h in (20, 30, 45, 70)]),
        "Numba, one goal": (one_goal, 10**7, [(40, 0.1), (25, 0.1), (70, 0.1), (40, 0.3)]),
    }
    for peer, (loop, chunk, settings) in peers.items():
        best, note = 600.0, "not reached"
        for horizon, epsilon in settings:
            seconds, steps = _time_to_target(loop, model, horizon, epsilon, chunk, error, best)
            if seconds < best:
                best, note = seconds, f"{steps:,} transitions, h = {horizon}, ε = {epsilon}"
        harness.show_peer(peer, harness.Timing(best, best, None), own, note)

    steps = 50_000_000
    harness.heading(f"{steps:,} transitions, each for one goal, h = 10")
    own = harness.timed(learn(steps, all_goals=False, horizon=10), 3)
    harness.show_own(own, f"error {error(own.result):.1%}")

    def serial() -> np.ndarray:
        return one_goal(*model, *_tables(one_goal, mdp.costs.shape), 10, 0.1, steps, 1)

    peer_timing = harness.timed(serial, 3)
    harness.show_peer("Numba", peer_timing, own, f"error {error(peer_timing.result):.1%}")


def _time_to_target(
    loop: Any, model: Any, horizon: int, epsilon: float, chunk: int, error: Any, patience: float
) -> tuple[float, int]:
    shape = model[0].shape[:2]
    loop(*model, *_tables(loop, shape), horizon, epsilon, 1, 1)
    tables, seconds, steps = _tables(loop, shape), 0.0, 0
    while seconds < patience:
        start = time.perf_counter()
        cost = loop(*model, *tables, horizon, epsilon, chunk, steps + 1)
        seconds, steps = seconds + time.perf_counter() - start, steps + chunk
        if error(cost) <= _TARGET:
            break
    return seconds, steps


def _tables(loop: Any, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    if loop is every_goal:
        return np.zeros((*shape, shape[0]), np.float32), np.zeros(shape, np.int32)
    return np.zeros((shape[0], *shape), np.float32), np.zeros((shape[0], *shape), np.int32)


@numba.njit(inline="always")
def _move(successors: Any, sums: Any, state: int, action: int) -> int:
    draw, k = np.random.random(), 0
    while k + 1 < sums.shape[2] and draw >= sums[state, action, k]:
        k += 1
    return successors[state, action, k]


@numba.njit(fastmath=True)
def one_goal(
    successors: Any, sums: Any, q: Any, visits: Any, h: int, epsilon: float, steps: int, seed: int
) -> np.ndarray:
    """Episodes that each learn their own goal. q[goal, state, action] holds costs."""
    np.random.seed(seed)
    num_states, num_actions, _ = successors.shape
    state = goal = 0
    for _ in range(steps):
        while state == goal:
            state, goal = np.random.randint(num_states), np.random.randint(num_states)
        action = 0
        if np.random.random() < epsilon:
            action = np.random.randint(num_actions)
        else:
            for a in range(1, num_actions):
                if q[goal, state, a] < q[goal, state, action]:
                    action = a
        after = _move(successors, sums, state, action)
        ahead = q[goal, after, 0]
        for a in range(1, num_actions):
            ahead = min(ahead, q[goal, after, a])
        visits[goal, state, action] += 1
        rate = (h + 1) / (h + visits[goal, state, action])
        q[goal, state, action] += rate * (1 + ahead - q[goal, state, action])
        state = after
    cost = q[:, :, 0]
    for a in range(1, num_actions):
        cost = np.minimum(cost, q[:, :, a])
    return cost


@numba.njit(fastmath=True)
def every_goal(
    successors: Any, sums: Any, q: Any, visits: Any, h: int, epsilon: float, steps: int, seed: int
) -> np.ndarray:
    """Random walks of 32 steps that update all goals. q[state, action, goal] holds costs."""
    np.random.seed(seed)
    num_states, num_actions, _ = successors.shape
    assert num_actions == 4  # Written out, so that the loop over goals is vectorised.
    state = 0
    for step in range(steps):
        state = state if step % 32 else np.random.randint(num_states)
        action = np.random.randint(num_actions)
        after = _move(successors, sums, state, action)
        visits[state, action] += 1
        rate = np.float32((h + 1) / (h + visits[state, action]))
        row, ahead = q[state, action], q[after]
        up, right, down, left = ahead[0], ahead[1], ahead[2], ahead[3]
        for goal in range(num_states):
            least = min(min(up[goal], right[goal]), min(down[goal], left[goal]))
            row[goal] += rate * (np.float32(1) + least - row[goal])
        row[state], state = 0, after
    return np.minimum(np.minimum(q[:, 0], q[:, 1]), np.minimum(q[:, 2], q[:, 3])).T
