"""Costs to all goals, beside Storm, QuantEcon and SciPy."""

import multiprocessing
import os
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from unittest import mock

import jax
import numpy as np
import quantecon
import stormpy
from scipy import sparse
from stormpy import datastructures, environments, models

import hodojax as hj
from benchmarks import harness
from benchmarks.maps import maze
from hodojax.jobs.workloads import COST_TOL as TOL
from hodojax.jobs.workloads import SLIP

_SAMPLE = 48
_STORM_METHODS = ("VALUE_ITERATION", "OPTIMISTIC_VALUE_ITERATION", "TOPOLOGICAL")

Solver = Callable[[], np.ndarray]


def run(maps: Path | None) -> None:
    with_slip(*maze("room-64-64-8", maps, SLIP))
    with_slip(hj.envs.rooms(8, 7, seed=41, slip=SLIP), "rooms(8, 7, seed=41), which tuned nothing")
    without_slip(maps)
    kinds(maps)
    without_kernels()


def with_slip(mdp: hj.MDP, name: str) -> None:
    harness.heading(f"All goals to a relative {TOL:g}: {name}")
    own = harness.timed(lambda: hj.hitting_costs(mdp, tol=TOL))
    goals = np.linspace(0, mdp.num_states - 1, _SAMPLE).astype(int)
    with jax.enable_x64():
        expected = np.asarray(hj.hitting_costs(mdp.astype(np.float64), goals, tol=1e-9).cost)
    error = harness.relative_error(np.asarray(own.result.cost)[goals], expected)
    note = harness.require_agreement(error, TOL, "hodojax")
    harness.show_own(own, f"{note} with float64, proven {own.result.error_bound:.0e}")
    for peer, settings in (("Storm", storm(mdp, goals)), ("QuantEcon", quant_econ(mdp, goals))):
        # Each peer gets the fastest of its settings that is as accurate as asked.
        tried = {setting: harness.timed(solve, 1) for setting, solve in settings.items()}
        errors = {s: harness.relative_error(t.result, expected) for s, t in tried.items()}
        best = min(tried, key=lambda s: (not errors[s] <= TOL, tried[s].seconds))
        note = harness.require_agreement(errors[best], TOL, peer)
        timing = tried[best].scaled(mdp.num_states / len(goals))
        harness.show_peer(peer, timing, own, f"{note}, {best}, scaled from {len(goals)} goals")


def without_slip(maps: Path | None) -> None:
    mdp, name = maze("room-64-64-8", maps, 0.0)
    harness.heading(f"All goals: {name}")
    own = harness.timed(lambda: hj.hitting_costs(mdp, tol=TOL))
    harness.show_own(own)
    rows = transition_rows(mdp).tocoo()
    graph = sparse.csr_array((rows.data, (rows.col, rows.row // mdp.num_actions)))
    peer = harness.timed(lambda: sparse.csgraph.shortest_path(graph, "D", unweighted=True), 3)
    error = harness.relative_error(own.result.cost, peer.result)
    harness.show_peer("SciPy csgraph", peer, own, harness.require_agreement(error, TOL, "SciPy"))


def without_kernels() -> None:
    """The JAX definition, which is what a GPU runs, beside its twin."""
    harness.heading(f"All goals of rooms(8, 7, slip={SLIP})")
    own = _all_goals()
    with (
        mock.patch.dict(os.environ, HODOJAX_NATIVE="0"),
        multiprocessing.get_context("spawn").Pool(1) as another,
    ):
        plain = another.apply(_all_goals)
    error = harness.relative_error(own.result, plain.result)
    note = harness.require_agreement(error, 2 * TOL, "The definition")
    harness.show_own(own)
    harness.show_peer("Without the native kernels", plain, own, note, threads=None)


def _all_goals() -> harness.Timing:
    mdp = hj.envs.rooms(8, 7, slip=SLIP)
    return jax.device_get(harness.timed(lambda: hj.hitting_costs(mdp, tol=TOL).cost, 3))


def kinds(maps: Path | None) -> None:
    """Every tenth state is a goal. With holes, most expected costs are inf and need no solving."""
    mdp, name = maze("room-64-64-8", maps, SLIP)
    holes = np.random.default_rng(0).random(mdp.num_states) < 0.02
    holed = mdp.replace(costs=np.where(holes[:, None], np.inf, mdp.costs))
    goals = np.arange(0, mdp.num_states, 10)
    for model, where in ((mdp, name), (holed, "the same with 2% of holes")):
        harness.heading(f"Each kind, {len(goals)} goals to a relative {TOL:g}: {where}")
        solvers = {
            kind: partial(hj.hitting_costs, kind=kind, gamma=0.99 if kind == "successor" else 1)
            for kind in ("expected", "given-arrival", "successor", "luckiest")
        }
        for kind, solve in (solvers | {"chance": hj.reach_probabilities}).items():
            own = harness.timed(partial(solve, model, goals, tol=TOL), 3)
            harness.show_own(own, f"proven {own.result.error_bound:.0e}", kind)


def transition_rows(mdp: hj.MDP) -> sparse.csr_array:
    """P as a sparse matrix [S × A, S] in float64."""
    probabilities = np.asarray(mdp.probabilities, float)
    probabilities /= probabilities.sum(-1, keepdims=True)
    count = mdp.num_states * mdp.num_actions
    places = np.repeat(np.arange(count, dtype=np.int32), mdp.width), np.ravel(mdp.successors)
    return sparse.csr_array((probabilities.ravel(), places), (count, mdp.num_states))


def storm(mdp: hj.MDP, goals: np.ndarray) -> dict[str, Solver]:
    """One query per goal on a model that is built beforehand."""
    rows = transition_rows(mdp)
    builder = datastructures.SparseMatrixBuilder(
        force_dimensions=False, has_custom_row_grouping=True
    )
    for row in range(rows.shape[0]):
        if row % mdp.num_actions == 0:
            builder.new_row_group(row)
        for entry in range(*rows.indptr[row : row + 2]):
            builder.add_next_value(row, int(rows.indices[entry]), float(rows.data[entry]))
    labels = models.StateLabeling(mdp.num_states)
    for label, state in [("init", 0), *((f"g{goal}", goal) for goal in goals)]:
        labels.add_label(label)
        labels.add_label_to_state(label, int(state))
    costs = models.SparseRewardModel(
        optional_state_action_reward_vector=np.ravel(mdp.costs).tolist()
    )
    model = models.SparseMdp(
        models.SparseModelComponents(
            transition_matrix=builder.build(), state_labeling=labels, reward_models={"c": costs}
        )
    )
    queries = [stormpy.parse_property(f'Rmin=? [F "g{goal}"]') for goal in goals]

    def solver(method: str, precision: float) -> Solver:
        settings = environments.Environment()
        min_max = settings.solver().min_max()
        min_max.method = getattr(environments.MinMaxMethod, method)
        min_max.precision = environments.Rational(precision)
        return lambda: np.array(
            [
                stormpy.model_checking(model, query, environment=settings).get_finite_value_vector()
                for query in queries
            ]
        )

    return {
        f"{method.lower().replace('_', ' ')} to {precision:g}": solver(method, precision)
        for method in _STORM_METHODS
        for precision in (TOL, TOL / 3)
    }


def quant_econ(mdp: hj.MDP, goals: np.ndarray) -> dict[str, Solver]:
    """QuantEcon needs a discount, so it gets one too near 1 to matter. Models are built first."""
    rows, costs = transition_rows(mdp), np.asarray(mdp.costs, float).ravel()
    states, actions = np.divmod(np.arange(len(costs)), mdp.num_actions)
    gamma = 1 - 1e-9

    def problem(goal: int) -> quantecon.markov.DiscreteDP:
        moving = (states != goal).astype(float)
        staying = sparse.csr_array((1 - moving, (np.arange(len(costs)), states)), rows.shape)
        kept = sparse.csr_matrix(sparse.diags_array(moving) @ rows + staying)
        return quantecon.markov.DiscreteDP(-costs * moving, kept, gamma, states, actions)

    problems = [problem(goal) for goal in goals]

    def solver(method: str, change: float) -> Solver:
        def solve() -> np.ndarray:
            options = {"v_init": np.zeros(mdp.num_states), "max_iter": 100_000}
            epsilon = change * 2 / (1 - gamma)  # It stops on a change of ε (1 − γ) / 2γ.
            with warnings.catch_warnings(action="ignore"):
                return np.array([-p.solve(method, epsilon=epsilon, **options).v for p in problems])

        return solve

    return {f"value iteration to {c:g}": solver("vi", c) for c in (100 * TOL, 10 * TOL, TOL)}
