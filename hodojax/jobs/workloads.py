"""The workloads. Each takes a scale: 0 for a quick check, 1 for a CPU and 2 for an accelerator.

A benchmark against other solvers that runs the same problem takes it from here.
"""

from collections.abc import Callable
from functools import partial
from typing import Literal, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, PyTree, ScalarLike

import hodojax as hj
from hodojax._runtime.arrays import fixed_sample

Limit = Literal["copy_bandwidth", "matrix_rate"]

SLIP, COST_TOL = 0.2, 1e-4
METRIC_GAMMA, METRIC_TOL = 0.9, 5e-4
PSI_GAMMA = 0.99


class Workload(NamedTuple):
    """A job for one device. Its arguments are in float32."""

    size: str
    run: Callable[..., PyTree]
    arguments: tuple[PyTree, ...]
    items: float  # What the throughput counts, in `unit`.
    unit: str
    work: Callable[[PyTree], float]  # From the result, the least bytes moved or operations done.
    sample: Callable[[PyTree], Array]  # From the result, the part that is checked.
    reference: Callable[[], Array]  # The same part, called with float64 enabled on the CPU.
    limit: Limit = "copy_bandwidth"  # What `work` is held against.


def hitting_table(scale: int) -> Workload:
    """A sweep must read and write each cost once."""
    return _all_costs(hj.envs.rooms((2, 8, 16)[scale], 7, slip=SLIP))


def hitting_matrix(scale: int) -> Workload:
    """A sweep is one matrix product for each action."""
    maze = hj.envs.rooms((1, 3, 8)[scale], 7, slip=SLIP)
    operations = 2.0 * maze.num_actions * maze.num_states**3
    return _all_costs(hj.MDP.from_dense(maze.to_dense(), width=None))._replace(
        limit="matrix_rate", work=lambda result: operations * int(result.sweeps)
    )


def spectrum(scale: int) -> Workload:
    """Reducing a matrix to tridiagonal form takes 4n³/3 operations."""
    count = (64, 2048, 4096)[scale]
    points = np.random.default_rng(0).random((2, count), np.float32)
    matrix = sum(abs(axis[:, None] - axis) for axis in points)
    return Workload(
        f"{count:,} points",
        hj.schoenberg,
        (matrix,),
        count,
        "eigenvalues",
        limit="matrix_rate",
        work=lambda _: 4 / 3 * count**3,
        sample=lambda result: result.eigenvalues,
        reference=lambda: hj.schoenberg(np.asarray(matrix, np.float64)).eigenvalues,
    )


def square_sweep(scale: int) -> Workload:
    """Each point must read its p and write 16 costs and 4 eigenvalues."""
    count, block = ((2**10, 2**10), (2**20, 2**13), (2**24, 2**19))[scale]
    p, checked = np.linspace(0, 1, count, dtype=np.float32), fixed_sample(count, 256)
    batched = jax.jit(jax.vmap(costs_and_spectrum))
    return Workload(
        f"{count:,} values of p",
        partial(jax.lax.map, costs_and_spectrum, batch_size=block),
        (p,),
        count,
        "models",
        work=lambda _: 4.0 * 21 * count,
        sample=lambda result: result["eigenvalues"][checked],
        reference=lambda: batched(p[checked].astype(np.float64))["eigenvalues"],
    )


def costs_and_spectrum(p: ScalarLike) -> dict[str, Array]:
    """One point of the square's sweep."""
    cost = hj.hitting_costs(hj.envs.square(p)).cost
    return {"cost": cost, "eigenvalues": hj.schoenberg(cost).eigenvalues}


def goal_learning(scale: int) -> Workload:
    """Each round must read and write the whole table once."""
    mdp = hj.envs.rooms((1, 4, 8)[scale], 7, slip=SLIP)
    num_envs, rounds = (2**10, 2**15, 2**18)[scale], 512
    learn = partial(hj.goal_q_learning, num_steps=num_envs * rounds, num_envs=num_envs, horizon=30)
    checked = fixed_sample(mdp.num_states, 4)
    # Random actions and a fixed step size give every goal, and either dtype, the same samples.
    return Workload(
        f"{mdp.num_states:,} goals, {num_envs:,} environments",
        lambda mdp: learn(mdp, jax.random.key(0)).cost,
        (mdp,),
        num_envs * rounds,
        "transitions",
        work=lambda cost: 8.0 * cost.size * mdp.num_actions * rounds,
        sample=lambda cost: cost[checked],
        reference=lambda: learn(_in_float64(mdp), jax.random.key(0), goals=checked).cost,
    )


def bisimulation(scale: int) -> Workload:
    """A sweep must read and write each distance once."""
    maze = hj.envs.rooms((1, 4, 8)[scale], 7, slip=SLIP)
    mdp, pairs = hj.envs.with_goals(maze, [(0, 0)]), maze.num_states**2
    solve = partial(hj.bisimulation_metric, gamma=METRIC_GAMMA, tol=METRIC_TOL)
    return Workload(
        f"{mdp.num_states:,} states",
        solve,
        (mdp,),
        pairs,
        "distances",
        work=lambda result: 8.0 * pairs * int(result.sweeps),
        sample=lambda result: result.distance,
        reference=lambda: solve(_in_float64(mdp)).distance,
    )


def psi_step(scale: int) -> Workload:
    """Each pair passes the 16 × 16 layer four times: for ψ, its target and two derivatives."""
    count, batch = ((2, 16), (256, 128), (256, 1024))[scale]
    loss, weights, batches = paper_psi_problem(count, batch)

    def gradients(weights: PyTree, batches: hj.Transitions) -> Array:
        def one(batch: hj.Transitions) -> Array:
            return jax.grad(loss)(weights, weights, batch)["layers"][0]["kernel"][...]

        return jax.lax.map(one, batches)

    return Workload(
        f"{count} gradients, 512 features, batch {batch:,}",
        gradients,
        (weights, batches),
        count * batch**2,
        "pairs",
        limit="matrix_rate",
        work=lambda _: count * batch * (4 * 2.0 * 16 * 17 * batch + 3 * 2.0 * 1024 * 16),
        sample=lambda result: result[:1],
        reference=lambda: gradients(*_in_float64((weights, batches[:1]))),
    )


def paper_psi_problem(
    count: int, batch: int = 128
) -> tuple[Callable[..., Array], PyTree, hj.Transitions]:
    """The loss of the paper's Atari network, its weights, and `count` random batches."""
    from flax import nnx  # No other workload needs it, and it takes seconds to load.

    from hodojax.neural.psi import PaperPsi

    rng, shape = np.random.default_rng(0), (count, batch)
    now, then = rng.random((2, count * batch, 512), np.float32)
    data = hj.Transitions(now, np.zeros(len(now), int), rng.random(len(now), np.float32), then)
    psi = PaperPsi(now[:2], (16, 16), rescale=False, episodic=False, rngs=nnx.Rngs(0))
    graph, weights, *fixed = nnx.split(psi, nnx.Param, ...)

    def loss(weights: PyTree, target: PyTree, batch: hj.Transitions) -> Array:
        ours, theirs = (nnx.merge(graph, w, *fixed) for w in (weights, target))
        return hj.psi_loss(ours, theirs, batch, PSI_GAMMA, on_policy=True)

    return loss, weights, jax.tree.map(lambda x: x.reshape(*shape, *x.shape[1:]), data)


def hidden_filter(scale: int) -> Workload:
    """Each step of Bayes's rule must read an action and its outcome, and write ρ and a chance."""
    count, length = (2**6, 2**14, 2**19)[scale], 64
    process = hj.envs.unsharp_qubit()  # Its state depends on the whole history.
    actions = np.random.default_rng(0).integers(2, size=(count, length), dtype=np.int32)
    seen = np.stack([actions, process.sample(jax.random.key(0), actions)])
    checked = fixed_sample(count, 16)
    return Workload(
        f"{count:,} histories of a qubit, {length} steps",
        hj.HiddenProcess.filter,
        (process, *seen),
        count * length,
        "beliefs",
        work=lambda result: seen.nbytes + result[0].nbytes + result[1].nbytes,
        sample=lambda result: result[1][checked],
        reference=lambda: hj.envs.unsharp_qubit().filter(*seen[:, checked])[1],
    )


def _all_costs(mdp: hj.MDP) -> Workload:
    """The cost from every state of a model to every other."""
    pairs, checked = mdp.num_states**2, fixed_sample(mdp.num_states, 8)
    return Workload(
        f"{mdp.num_states:,} states",
        partial(hj.hitting_costs, tol=COST_TOL),
        (mdp,),
        pairs,
        "costs",
        work=lambda result: 8.0 * pairs * int(result.sweeps),
        sample=lambda result: result.cost[checked],
        reference=lambda: hj.hitting_costs(_in_float64(mdp), checked, tol=1e-9).cost,
    )


def _in_float64(tree: PyTree) -> PyTree:
    """On the host, since not every accelerator has float64."""
    return jax.tree.map(lambda x: np.asarray(x, float if x.dtype == np.float32 else None), tree)


WORKLOADS: dict[str, Callable[[int], Workload]] = {
    "hitting-table": hitting_table,
    "hitting-matrix": hitting_matrix,
    "spectrum": spectrum,
    "square-sweep": square_sweep,
    "goal-learning": goal_learning,
    "bisimulation": bisimulation,
    "psi-step": psi_step,
    "hidden-filter": hidden_filter,
}
