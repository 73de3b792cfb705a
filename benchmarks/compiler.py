"""Each workload as an H100's compiler shapes it. These are a compiler's figures, and not times.

`python -m benchmarks.compiler NAME...` does only some.
"""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

import hodojax as hj
from benchmarks import control, h100, harness, regret
from hodojax.jobs import workloads

Job = tuple[str, Callable[..., Any], tuple[Any, ...]]
"""Its size in words, a function and its arguments."""


def bench(name: str, scale: int) -> Job:
    return workloads.WORKLOADS[name](scale)[:3]


def slips() -> Job:
    def costs(slip: jax.Array) -> jax.Array:
        return hj.hitting_costs(hj.envs.four_rooms(slip=slip)).cost

    return "4,096 slips of four rooms", jax.vmap(costs), (np.linspace(0, 0.5, 4096, dtype="f4"),)


def squares() -> Job:
    p = np.linspace(0, 1, 2**19, dtype="f4")
    return "2¹⁹ squares, costs and spectrum", jax.vmap(workloads.costs_and_spectrum), (p,)


def regrets() -> Job:
    return "4,096 mazes, 100 steps", jax.vmap(partial(regret.regret, slip=0.2)), regret.levels()


def plain_regrets() -> Job:
    scan = partial(regret.by_scan, slip=0.2, tuned=False)
    return "the same by a plain scan", jax.vmap(scan), regret.levels()


def curvatures() -> Job:
    def curvature(p: jax.Array) -> jax.Array:
        return hj.embed(hj.hitting_costs(hj.envs.square(p)).cost, geometry="auto").curvature

    return "2¹⁷ squares", jax.vmap(curvature), (np.linspace(0, 0.95, 2**17, dtype="f4"),)


def all_goals() -> Job:
    learn = partial(hj.goal_q_learning, num_steps=2**25, num_envs=2**18)
    given = hj.envs.rooms(8, 7, slip=workloads.SLIP), jax.random.PRNGKey(0)
    return "3,222 goals, 128 rounds", lambda *given: learn(*given).cost, given


def psi_learner() -> Job:
    sample = control.transitions(
        control.PENDULUM, control.DISTRACTORS["fresh"], jax.random.key(0), 20 * 256
    )
    learner = hj.PsiLearner(sample, 0.9)

    def steps(state: Any, data: hj.Transitions) -> Any:
        rows = np.arange(len(data)).reshape(20, -1)
        return jax.lax.scan(lambda state, rows: learner.step(state, data[rows]), state, rows)[0]

    return "20 steps of 256, with particles", steps, (learner.init(jax.random.key(0)), sample)


def wide_metric() -> Job:
    solve = partial(hj.bisimulation_metric, gamma=workloads.METRIC_GAMMA, tol=workloads.METRIC_TOL)
    return "200 random states, 8 successors", solve, (hj.envs.random_mdp(200, 4, 8),)


def automatic() -> Job:
    cost = np.asarray(hj.hitting_costs(hj.envs.rooms(4, 7, slip=workloads.SLIP)).cost)
    return "802 states", partial(hj.embed, geometry="auto"), ((cost + cost.T) / 2,)


# The CPU must run each, so `hodojax bench`'s workloads have the sizes that it gives a CPU.
JOBS: dict[str, Callable[[], Job]] = {
    **{name: partial(bench, name, 1) for name in workloads.WORKLOADS},
    "slips": slips,
    "squares": squares,
    "regrets": regrets,
    "plain-regrets": plain_regrets,
    "curvatures": curvatures,
    "all-goals": all_goals,
    "narrow-metric": partial(bench, "bisimulation", 2),
    "psi-learner": psi_learner,
    "wide-metric": wide_metric,
    "embed-auto": automatic,
}


def run(maps: Path | None, names: list[str] | None = None) -> None:
    if not h100.has_compiler():
        harness.heading("Skipped, since the CUDA compiler is absent. .ci/h100 installs it.")
        return
    for name in names or JOBS:
        size, function, arguments = JOBS[name]()
        harness.heading(f"{name}: {size}")
        scratch, output, seconds, parts = h100.compiled(function, *arguments, run=True)
        kernels = sum(part.launches for part in parts)
        harness.show("Kernels", f"{kernels:,}", f"compiled in {seconds:.1f} s")
        harness.show("Scratch", _megabytes(scratch), f"beside {_megabytes(output)} of output")
        busiest = max(parts, key=lambda part: part.passes * part.bytes)
        note = f"the busiest part: {busiest.passes:,.0f} × {_megabytes(busiest.bytes)}"
        harness.show("Traffic", _megabytes(sum(x.passes * x.bytes for x in parts)), note)
        harness.show("Launches", f"{sum(x.passes * x.launches for x in parts):,.0f}")
        harness.show("Waits for the host", f"{sum(part.waits for part in parts):,.0f}")


def _megabytes(size: float) -> str:
    return f"{size / 1e6:,.{1 if size < 1e7 else 0}f} MB"


if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(JOBS):
        sys.exit(f"{unknown.pop()} is not one of {', '.join(JOBS)}.")
    run(None, sys.argv[1:])
