"""The planner's definition, which GPUs and TPUs run. `_kernels/block.h` is its twin for CPUs.

1. The objective says what the graph decides.
2. Value iteration estimates the rest.
3. The residuals prove a bound. Where they prove too little, `refinement` takes over.
4. The objective makes its answers of the result.
"""

from functools import partial

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Int

from hodojax._numerics.bounds import Accuracy, residual_ratios
from hodojax._numerics.loops import iterate, when
from hodojax._runtime import tuning
from hodojax._runtime.arrays import epsilon
from hodojax._runtime.memory import block_size
from hodojax.model.goals import Goals
from hodojax.planning.components import end_components, steer
from hodojax.planning.equation import Estimate, PerState, Problem, Solution, StateMask, equation_of
from hodojax.planning.objectives import Objective, Start
from hodojax.planning.refinement import enclose, sweep_budget, worst
from hodojax.planning.splitting import narrowed


def solve(
    problem: Problem, goals: Goals, accuracy: Accuracy, objective: Objective, roundings: int
) -> Solution:
    """All the goals, a block at a time."""
    problem, goals, more, restore = narrowed(problem, goals)
    mdp, (gamma, complement) = problem.rows, problem.discount
    valid = objective.is_valid(problem, goals)
    valid &= (gamma >= 0) & (complement >= 0) & (problem.chance_bound < 1)
    accuracy = accuracy._replace(max_iterations=jnp.where(valid, accuracy.max_iterations, 1))
    most = max(block_size(mdp.costs.size * mdp.dtype.itemsize, len(goals)), tuning.LEAST_GOALS)
    count = -(-len(goals) // most)
    size = -(-len(goals) // count)

    def solve_block(block: jax.Array | int, so_far: Solution) -> Solution:
        # A slice that would pass the end is moved back, so the last block overlaps the one before.
        part = partial(lax.dynamic_slice_in_dim, start_index=block * size, slice_size=size)
        put = partial(lax.dynamic_update_slice_in_dim, start_index=block * size, axis=0)
        goal = (
            part(goals).T if goals.ndim == 2 else jnp.arange(mdp.num_states)[:, None] == part(goals)
        )
        own = problem._replace(chance=jax.tree.map(part, problem.chance))
        found, sweeps = _solve_block(own, goal, accuracy, objective, roundings + more)
        return Solution(
            put(so_far.values, jnp.where(valid, found.values.T, jnp.nan)),
            put(so_far.policy, jnp.where(valid, found.policy.T, -1)),
            jnp.maximum(so_far.bound, jnp.where(valid, found.bound.max(), jnp.inf)),
            so_far.sweeps + sweeps,
        )

    shape = len(goals), mdp.num_states
    zero = jnp.zeros((), mdp.dtype), jnp.int32(0)
    empty = Solution(jnp.empty(shape, mdp.dtype), jnp.empty(shape, jnp.int32), *zero)
    found = solve_block(0, empty) if count == 1 else lax.fori_loop(0, count, solve_block, empty)
    return restore(found._replace(sweeps=found.sweeps // count))


def _solve_block(
    problem: Problem, goal: StateMask, accuracy: Accuracy, objective: Objective, roundings: int
) -> tuple[Estimate, Int[Array, ""]]:
    states, scales = jnp.arange(len(goal), dtype=jnp.int32), objective.scales(problem.rows.costs)
    grouped = partial(equation_of, problem, scales[1], roundings)
    start = objective.start(problem, plain := grouped(states), goal)
    budget = sweep_budget(plain, goal.shape[1], accuracy)
    values, settled, sweeps = _sweep(start, objective, accuracy, budget)
    aim, read = objective.aim(accuracy, values, scales), partial(objective.read, problem)

    def refine(estimate: Estimate) -> Estimate:
        group, inside = end_components(plain) if objective.has_goals else (states, None)
        merged = grouped(group)._replace(allowed=start.equation.allowed, share=start.equation.share)
        sweeps = jnp.where(settled, budget // 8 + 1, 0)
        found = enclose(merged, group, estimate, start.active, read, aim, sweeps, accuracy)
        if inside is None:
            return found
        circling = inside[..., None] & start.active[:, None]
        steering = jnp.where(start.decided[:, None], start.stays, circling) & ~start.goal[:, None]
        return found._replace(policy=steer(plain, steering, start.goal, found.policy))

    if (unit := objective.unit(start.equation)) is None:
        unproven = jnp.full(goal.shape[1], jnp.inf, values.dtype)
        estimate = refine(Estimate(values, jnp.full(goal.shape, -1, jnp.int32), unproven))
    else:
        estimate = _certify(start, values, unit)
        estimate = estimate._replace(bound=objective.proven(estimate.bound))
        estimate = when(~jnp.all(estimate.bound <= aim), refine, estimate)
    return objective.finish(problem, start, estimate, scales[0]), sweeps


def _sweep(
    start: Start, objective: Objective, accuracy: Accuracy, budget: jax.Array
) -> tuple[PerState, Bool[Array, ""], Int[Array, ""]]:
    """Value iteration, whether it settled, and its number of sweeps."""
    equation, stride = start.equation, tuning.SWEEPS_BETWEEN_CHECKS

    def step(values: PerState) -> tuple[PerState, jax.Array]:
        for _ in range(stride):
            before, values = values, jnp.where(start.active, equation.backup(values), values)
        return values, objective.settled(equation, values, abs(values - before), accuracy.tol)

    values, settled, count = iterate(step, start.values, -(-budget // stride))
    return values, settled, count * stride


def _certify(start: Start, values: PerState, unit: jax.Array) -> Estimate:
    """The greedy policy, and the largest residual in units, or inf if some action has none."""
    gap, error = start.equation.gaps(values)
    theta = worst(jnp.maximum(*residual_ratios(gap, error, unit)), start.active)
    theta *= 1 + 8 * epsilon(gap.dtype)  # A GPU's division may be 2 ulp off.
    free = jnp.any((unit == 0) & (start.equation.price < jnp.inf))
    policy = jnp.int32(jnp.where(gap < jnp.inf, (gap + error) / unit, jnp.inf).argmin(1))
    return Estimate(values, jnp.where(start.active, policy, -1), jnp.where(free, jnp.inf, theta))
