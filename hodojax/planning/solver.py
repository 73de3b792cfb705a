"""The planner's definition, which GPUs and TPUs run. `_kernels/block.h` is its twin for CPUs.

1. The graph decides which states arrive for free, and which are lost.
2. Value iteration estimates the rest.
3. The residuals prove a bound. Where they prove too little, `refinement` takes over.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from hodojax._numerics.bounds import Accuracy, residual_ratios
from hodojax._numerics.loops import iterate, when
from hodojax._numerics.reachability import risky_actions
from hodojax._numerics.rows import fold_rows, take
from hodojax._runtime import tuning
from hodojax._runtime.arrays import epsilon
from hodojax._runtime.memory import block_size
from hodojax.model.checks import least_probability
from hodojax.model.goals import Goals
from hodojax.model.mdp import is_valid
from hodojax.planning.components import end_components, steer
from hodojax.planning.equation import (
    Equation,
    Objective,
    PerState,
    Problem,
    Solution,
    equation_of,
    has_bits,
    huge_cost,
    scales,
)
from hodojax.planning.refinement import Estimate, enclose, sweep_budget, worst

StateMask = Bool[Array, "states goals"]


def solve(
    problem: Problem, goals: Goals, accuracy: Accuracy, objective: Objective, roundings: int
) -> Solution:
    """All the goals, a block at a time."""
    mdp, (gamma, complement) = problem.mdp, problem.discount
    valid = is_valid(mdp, adds_costs=objective in (Objective.COST, Objective.SUCCESSOR))
    valid &= (gamma >= 0) & (complement >= 0) & (problem.chance_bound < 1)
    if objective == Objective.VALUE:
        valid &= (complement > 0) & (mdp.costs < jnp.inf).any(1).all()
    elif goals.ndim == 1:
        valid &= jnp.all((goals >= 0) & (goals < mdp.num_states))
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
        found, sweeps = _solve_block(own, goal, accuracy, objective, roundings)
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
    return found._replace(sweeps=found.sweeps // count)


def _solve_block(
    problem: Problem, goal: StateMask, accuracy: Accuracy, objective: Objective, roundings: int
) -> tuple[Estimate, Int[Array, ""]]:
    states = jnp.arange(len(goal), dtype=jnp.int32)
    plain = equation = equation_of(problem, objective, roundings, states)
    if problem.chance is not None:
        equation = _conditioned(equation, problem.chance.T, problem.chance_bound)
        goal |= problem.chance.T == 0
    equation, values, decided, active, stays = _classify(equation, goal, objective)
    budget = sweep_budget(equation, goal.shape[1], accuracy)
    values, settled, sweeps = _sweep(equation, values, active, objective, accuracy, budget)
    estimate = _certify(equation, values, active, objective)
    scale = scales(problem.mdp, objective)
    aim = accuracy.aim(len(goal))
    if objective == Objective.VALUE:
        aim = accuracy.aim(len(goal), abs(values).max() * scale[0]) * scale[1]

    def refine(estimate: Estimate) -> Estimate:
        group, inside = states, jnp.zeros(problem.mdp.costs.shape, bool)
        if objective != Objective.VALUE:
            group, inside = end_components(plain)
        merged = equation_of(problem, objective, roundings, group)
        merged = merged._replace(allowed=equation.allowed, share=equation.share)
        sweeps = jnp.where(settled, budget // 8 + 1, 0)
        decay = problem.discount.decay
        found = enclose(merged, group, estimate, active, objective, decay, aim, sweeps, accuracy)
        if objective == Objective.VALUE:
            return found
        steering = jnp.where(decided[:, None], stays, inside[..., None] & active[:, None])
        return found._replace(policy=steer(plain, steering & ~goal[:, None], goal, found.policy))

    if objective in (Objective.COST, Objective.VALUE):
        estimate = when(~jnp.all(estimate.bound <= aim), refine, estimate)
    else:
        estimate = refine(estimate)
    return _unscaled(problem, plain, objective, estimate, decided, active), sweeps


def _conditioned(equation: Equation, chance: PerState, bound: jax.Array | float) -> Equation:
    """Only the actions that tie for the best chance, with each cost weighted by that chance."""
    free = equation._replace(price=jnp.where(equation.price < jnp.inf, 0, equation.price))
    gap, error = free.gaps(chance)
    here = chance[:, None]

    def may_fail(weight: jax.Array, successor: jax.Array) -> jax.Array:
        return (weight[..., None] > 0) & (take(chance, successor) < 1)

    risks = fold_rows(equation.weights, equation.successors, may_fail, jnp.logical_or)
    ties = jnp.where(here == 1, ~risks, gap + error + 3 * bound * here >= 0)
    return equation._replace(allowed=ties, share=here)


def _classify(
    equation: Equation, goal: StateMask, objective: Objective
) -> tuple[Equation, PerState, StateMask, StateMask, Bool[Array, "states actions goals"]]:
    """What the graph alone shows.

    Returns the equation without the actions that risk an infinite cost, values to start from, the
    states that are decided because they surely arrive for free, those whose values are unknown,
    and the actions that keep a decided state so.
    """
    zero = jnp.zeros(goal.shape, equation.price.dtype)
    usable = jnp.broadcast_to(equation.cost < jnp.inf, (*equation.price.shape[:2], goal.shape[1]))
    if objective == Objective.VALUE:
        return equation, zero, goal, ~goal, usable
    is_cost = objective == Objective.COST
    free = usable & (equation.price == 0) & (is_cost | (equation.exit == 0))
    exits = is_cost & (equation.exit[..., 0] > 0)
    allowed = jnp.concatenate([free, usable], -1) if is_cost else free
    goals = jnp.tile(goal, 1 + is_cost)
    safe = ~risky_actions(equation.successors, equation.weights > 0, exits, goals, allowed)
    stays = safe[..., : goal.shape[1]]
    decided = goal | stays.any(1)
    if not is_cost:
        alive = _luckiest(equation._replace(exit=0 * equation.exit), decided) < jnp.inf
        return equation, zero - decided, decided, alive & ~decided, stays
    equation = equation._replace(allowed=safe[..., goal.shape[1] :])
    active = jnp.any(equation.allowed, 1) & ~decided
    # For a matrix, a backup is a fast product and this search is not.
    start = zero if equation.successors is None else _luckiest(equation, decided)
    return equation, jnp.where(active, start, 0), decided, active, stays


def _luckiest(equation: Equation, goal: StateMask) -> PerState:
    """The costs if every action had its best outcome, which bound the true ones from below.

    Sweeps from zero gain one cheap step at a time, so they crawl when the only way to the goal is
    a very dear action. This search comes from above, and counts such an action at once.
    """

    def shorten(values: PerState) -> tuple[PerState, jax.Array]:
        def outcome(weight: jax.Array, successor: jax.Array) -> jax.Array:
            return jnp.where(weight[..., None] > 0, take(values, successor), jnp.inf)

        best = fold_rows(equation.weights, equation.successors, outcome, jnp.minimum)
        through = equation.cost + jnp.where(equation.exit > 0, 0, best)
        better = jnp.minimum(values, through.min(1))
        return better, ~jnp.any(better < values)

    return iterate(shorten, jnp.where(goal, 0, jnp.inf).astype(equation.price.dtype), len(goal))[0]


def _sweep(
    equation: Equation,
    values: PerState,
    active: StateMask,
    objective: Objective,
    accuracy: Accuracy,
    budget: jax.Array,
) -> tuple[PerState, Bool[Array, ""], Int[Array, ""]]:
    """Value iteration, whether it settled, and its number of sweeps."""
    eps, stride = epsilon(values.dtype), tuning.SWEEPS_BETWEEN_CHECKS
    # The least cost is at least 1, so a change of tol proves about a relative error of tol.
    enough = accuracy.tol / 2 * equation.share if objective == Objective.COST else 0

    def step(values: PerState) -> tuple[PerState, jax.Array]:
        for _ in range(stride):
            before, values = values, jnp.where(active, equation.backup(values), values)
        size = abs(values).max() if objective == Objective.VALUE else abs(values)
        return values, ~jnp.any((abs(values - before) - eps / 2 * size)[:, None] > enough)

    values, settled, count = iterate(step, values, -(-budget // stride))
    return values, settled, count * stride


def _certify(
    equation: Equation, values: PerState, active: StateMask, objective: Objective
) -> Estimate:
    """The greedy policy, and the bound that the residuals prove if no action is free."""
    gap, error = equation.gaps(values)
    unit = equation.exit if objective == Objective.VALUE else equation.cost
    theta = worst(jnp.maximum(*residual_ratios(gap, error, unit)), active)
    theta *= 1 + 8 * epsilon(gap.dtype)  # A GPU's division may be 2 ulp off.
    proves = ~jnp.any((unit == 0) & (equation.price < jnp.inf))
    proves &= (objective == Objective.VALUE) | (theta < 1)
    policy = jnp.argmin(jnp.where(gap < jnp.inf, (gap + error) / unit, jnp.inf), 1).astype(
        jnp.int32
    )
    return Estimate(values, jnp.where(active, policy, -1), jnp.where(proves, theta, jnp.inf))


def _unscaled(
    problem: Problem,
    equation: Equation,
    objective: Objective,
    estimate: Estimate,
    decided: StateMask,
    active: StateMask,
) -> Estimate:
    """The answer in the caller's units. No bound holds for one that the dtype cannot hold."""
    mdp, (found, policy, bound) = problem.mdp, estimate
    info, scale = np.finfo(mdp.dtype), scales(mdp, objective)[0]
    if objective == Objective.VALUE:
        pays = jnp.any(has_bits(mdp.rewards) & (mdp.costs < jnp.inf))
        values = jnp.where(pays, 0 - found * scale, 0)
        bound = jnp.where(pays, bound * scale + 2 * info.tiny / problem.discount.complement, 0)
        return Estimate(values, policy, jnp.where(jnp.isfinite(values).all(0), bound, jnp.inf))
    # A clamped cost is only known to be huge, and a probability that was raised to be tiny. That is
    # harmless unless some answer is extreme too.
    least, huge = least_probability(mdp.dtype), huge_cost(mdp.dtype)
    rows = jnp.minimum(mdp.probabilities, problem.discounts(objective).gamma[..., None])
    suspect = jnp.any((rows > 0) & (rows <= 1.01 * least)) | jnp.any(equation.price == huge)
    extreme: Float[Array, "states goals"] = {
        Objective.COST: found > 1e-6 * huge * (1 if problem.chance is None else problem.chance.T),
        Objective.CHANCE: found < least / info.eps,
        Objective.SUCCESSOR: found * problem.discount.decay > -np.log(least / info.eps),
    }[objective]
    values = found * scale
    held = (values >= info.tiny) & (values < jnp.inf) & ~(suspect & extreme)
    known = decided if objective == Objective.CHANCE else jnp.where(decided, 0, jnp.inf)
    values = jnp.where(active, values, known).astype(mdp.dtype)
    return Estimate(values, policy, jnp.where(jnp.all(held | ~active, 0), bound, jnp.inf))
