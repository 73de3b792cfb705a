"""The bisimulation metric, beside value iteration with Numba, with POT and with NumPy."""

from collections.abc import Callable
from functools import partial, reduce
from pathlib import Path

import numpy as np
import ot

import hodojax as hj
from benchmarks import harness, transport
from benchmarks.maps import maze
from hodojax.jobs.workloads import METRIC_GAMMA as GAMMA
from hodojax.jobs.workloads import SLIP

SHARE = 1e-4
_SAMPLE = 1500


def run(maps: Path | None) -> None:
    beside_numba(*rewarded_maze("room-32-32-4", maps))
    for width in (4, 8):
        name = f"200 random states, 4 actions, {width} successors"
        beside_numba(hj.envs.random_mdp(200, 4, width, seed=7), name)
    beside_pot(hj.envs.random_mdp(64, 4, 64), "64 random states, 4 actions, dense")
    beside_numpy(hj.envs.random_mdp(2000, 4, 1), "2,000 random states, 4 actions, deterministic")
    mdp, name = rewarded_maze("room-64-64-8", maps)
    _solve(mdp, name, repeats=1)
    folder = f"Path({str(maps)!r})" if maps else None
    code = (
        "from benchmarks.bisimulation import *; "
        f"hj.bisimulation_metric(rewarded_maze('room-64-64-8', {folder})[0], GAMMA, tol=1e-3)"
    )
    harness.show("Peak memory of a new process", f"{harness.peak_memory(code) / 1e6:,.0f} MB")


def rewarded_maze(name: str, maps: Path | None) -> tuple[hj.MDP, str]:
    mdp, name = maze(name, maps, SLIP)
    cells = np.asarray(mdp.positions)[np.array([1, 4, 7]) * mdp.num_states // 8]
    return hj.envs.with_goals(mdp, cells), f"{name}, 3 goals"


def beside_numba(mdp: hj.MDP, name: str) -> None:
    """Short rows, on which a call of POT from Python would be nearly all overhead."""
    own, tol = _solve(mdp, name)
    rows = np.asarray(mdp.probabilities, float)
    model = np.asarray(mdp.successors), rows / rows.sum(-1, keepdims=True), np.asarray(mdp.rewards)
    start = np.zeros((mdp.num_states, mdp.num_states))
    transport.sweep(start, *model, GAMMA)  # Compiles.
    timing = harness.timed(
        lambda: _iterate(lambda d: transport.sweep(d, *model, GAMMA), start, tol), 0
    )
    error = abs(timing.result - own.result.distance).max() / timing.result.max()
    note = harness.require_agreement(error, 2 * SHARE, "Numba")
    harness.show_peer("Numba, least-cost flows", timing, own, note, threads=None)


def beside_pot(mdp: hj.MDP, name: str) -> None:
    own, tol = _solve(mdp, name)
    distance, rewards = np.asarray(own.result.distance, float), np.asarray(mdp.rewards, float)
    rows = np.asarray(mdp.to_dense(), float)
    supports = [[(np.flatnonzero(p), p[p > 0] / p.sum()) for p in state] for state in rows]
    pairs = np.transpose(np.triu_indices(mdp.num_states, 1))
    sample = np.random.default_rng(0).choice(pairs, _SAMPLE)

    def backup(s: int, t: int) -> float:
        both = zip(supports[s], supports[t], strict=True)
        moved = [ot.emd2(p, q, distance[np.ix_(i, j)]) for (i, p), (j, q) in both]
        return np.max(abs(rewards[s] - rewards[t]) + GAMMA * np.array(moved))

    peer = harness.timed(lambda: [backup(s, t) for s, t in sample], 1)
    residual = abs(peer.result - distance[tuple(sample.T)]).max()
    note = harness.require_agreement(residual / (1 - GAMMA) / distance.max(), SHARE, "POT")
    sweeps = _sweeps_needed(mdp, own, tol, supports)
    note += f", scaled from {_SAMPLE:,} pairs to {sweeps} sweeps"
    harness.show_peer("POT emd2", peer.scaled(sweeps * len(pairs) / _SAMPLE), own, note)


def beside_numpy(mdp: hj.MDP, name: str) -> None:
    own, tol = _solve(mdp, name)
    successors, rewards = np.asarray(mdp.successors)[..., 0].T, np.asarray(mdp.rewards).T
    gaps, gamma = abs(rewards[:, :, None] - rewards[:, None]), np.float32(GAMMA)

    def sweep(d: np.ndarray) -> np.ndarray:
        """Rows and then columns, which is four times as fast as one indexing for all pairs."""
        each = (gap + gamma * d[s].take(s, 1) for gap, s in zip(gaps, successors, strict=True))
        return reduce(np.maximum, each)

    timing = harness.timed(partial(_iterate, sweep, np.zeros_like(gaps[0]), tol), 0)
    error = abs(timing.result - own.result.distance).max() / timing.result.max()
    harness.show_peer("NumPy", timing, own, harness.require_agreement(error, SHARE, "NumPy"))


def _iterate(sweep: Callable, start: np.ndarray, tol: float) -> np.ndarray:
    old, new = start, sweep(start)
    while abs(new - old).max() * GAMMA / (1 - GAMMA) > tol:
        old, new = new, sweep(new)
    return new


def _solve(mdp: hj.MDP, name: str, repeats: int = 3) -> tuple[harness.Timing, float]:
    harness.heading(f"γ = {GAMMA}, to {SHARE:g} of the largest distance: {name}")
    # Every tolerance runs the same program, and the loosest shows its compile time best.
    loose = harness.timed(lambda: hj.bisimulation_metric(mdp, GAMMA, tol=1e6), 1)
    tol = SHARE * float(hj.bisimulation_metric(mdp, GAMMA, tol=0.01).distance.max() - 0.01)
    own = harness.timed(lambda: hj.bisimulation_metric(mdp, GAMMA, tol=tol), repeats)
    harness.show_own(own._replace(first=own.seconds + loose.first - loose.seconds))
    return own, tol


def _sweeps_needed(mdp: hj.MDP, own: harness.Timing, tol: float, supports: list) -> int:
    """How many sweeps plain iteration from 0 takes to prove `tol`.

    It is run on the chain that POT's couplings at the solution make, which is how it ends.
    """
    distance, rewards = np.asarray(own.result.distance, float), np.asarray(mdp.rewards, float)
    pairs, paid, moves = np.triu_indices(mdp.num_states, 1), [], []
    for s, t in zip(*pairs, strict=True):
        options = []
        for (i, p), (j, q), gap in zip(
            supports[s], supports[t], abs(rewards[s] - rewards[t]), strict=True
        ):
            plan = ot.emd(p, q, cost := distance[np.ix_(i, j)])
            u, v = np.nonzero(plan)
            options.append((gap + GAMMA * np.sum(plan * cost), gap, (i[u], j[v], plan[u, v])))
        _, gap, move = max(options, key=lambda option: option[0])
        paid.append(gap)
        moves.append(move)
    owner = np.repeat(np.arange(len(moves)), [len(move[0]) for move in moves])
    sources, targets, flows = map(np.concatenate, zip(*moves, strict=True))
    step, sweeps = np.array(paid), 1
    while step.max() * GAMMA / (1 - GAMMA) > tol:
        distance[:] = 0
        distance[pairs] = distance[pairs[::-1]] = step
        step, sweeps = GAMMA * np.bincount(owner, flows * distance[sources, targets]), sweeps + 1
    return sweeps
