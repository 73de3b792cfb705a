"""Hitting costs: the least expected cost from every state to each goal."""

import dataclasses
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from hodojax.core.arrays import as_array, as_host_array, is_eager, is_traced, to_device
from hodojax.core.failure import spoil_unless
from hodojax.core.loops import apart, iterate
from hodojax.core.memory import on_cpu, require_memory
from hodojax.model.checks import check_indices, refuse
from hodojax.model.mdp import MDP, dynamics, is_valid
from hodojax.planning.bellman import Discount, bellman, is_narrow
from hodojax.planning.certificate import Criterion
from hodojax.planning.reachability import WORD, pack_goals, sure_to_arrive, unpack, unpack_counts
from hodojax.planning.solver import Accuracy, require_convergence, solve
from hodojax.planning.sweeps import colour


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class HittingCosts:
    """Costs to a set of goals.

    Attributes:
        cost: [G, S], `inf` exactly where arrival is not certain.
        policy: [G, S] actions whose own costs obey the bound; -1 at a goal and where cost is inf.
        error_bound: proven bound on |cost − true cost| / true cost over all finite entries.
        converged: whether the bound meets the tolerance.
    """

    cost: jax.Array
    policy: jax.Array
    error_bound: jax.Array
    converged: jax.Array


def hitting_costs(
    mdp: MDP,
    goals: Any = None,
    *,
    tol: Any = None,
    gamma: Any = 1.0,
    max_iterations: int | None = None,
    throw: bool = True,
) -> HittingCosts:
    """The least expected cost of reaching each goal from each state, with a proven error bound.

    Args:
        goals: None for every state, state numbers [G], or a boolean mask [G, S] of goal sets.
        tol: the relative error to prove. None aims as tight as the dtype allows, and fails only
            beyond 1e-3.
        gamma: below 1, costs are discounted, and never arriving has a finite cost too.
        max_iterations: a limit on the sweeps, or policy iterations, of each stage of the solver.
        throw: if the tolerance is missed, raise `ConvergenceError`, or under a JAX transformation
            return NaN. If false, return the best estimate with `converged=False`.
    """
    mdp = dynamics(mdp)
    goals = checked_goals(mdp, goals)
    discount = Discount.of(gamma, mdp.dtype, allow_one=True)
    accuracy = Accuracy.of(tol, max_iterations, mdp.dtype)
    problem = mdp, goals, discount, accuracy
    if _is_large(mdp, goals) and is_eager(problem):
        # The careful path is most of the compile time and few models need it, so try without.
        result = _solve_quickly(*problem)
        if result.converged:
            return result
        del result
    result = solve_goals(*problem, throw=throw)
    if throw:
        require_convergence(
            result.converged, result.error_bound, accuracy, mdp.num_states, "the hitting costs"
        )
    return result


def goal_q_values(mdp: MDP, cost: Any, *, gamma: Any = 1.0) -> jax.Array:
    """Q[g, s, a] = −(cost of the action + expected cost from there), from costs [G, S].

    Q is 0 at the goal, which is where `cost` is 0, and −inf for an action that may never arrive.
    `gamma` must be the discount that `cost` was computed with.
    """
    mdp = dynamics(mdp)
    cost = as_array(cost, "cost")
    if cost.ndim != 2 or cost.shape[1] != mdp.num_states:
        raise ValueError(f"cost must have shape [goals, {mdp.num_states}]; got {cost.shape}.")
    size = cost.size * mdp.num_actions * mdp.dtype.itemsize
    require_memory(size, f"Q-values for {len(cost):,} goals", "Pass fewer rows of cost.")
    return _q_values(mdp, cost, Discount.of(gamma, mdp.dtype, allow_one=True))


def checked_goals(mdp: MDP, goals: Any) -> jax.Array:
    """Goals as state numbers [G] or a mask [G, S], once it is clear that the result will fit."""
    num_states = mdp.num_states
    goals = np.arange(num_states) if goals is None else as_host_array(goals, "goals")
    is_mask = goals.dtype == bool
    if not goals.size or (goals.shape[1:] != (num_states,) if is_mask else goals.ndim != 1):
        raise ValueError(
            f"goals must be state numbers [G] or a boolean mask [G, {num_states}], with at least "
            f"one goal; got {goals.dtype} of shape {goals.shape}."
        )
    require_memory(
        len(goals) * num_states * (mdp.dtype.itemsize + 4),
        f"Costs and policies for {len(goals):,} goals on {num_states:,} states",
        "Ask for fewer goals at a time.",
    )
    if not is_mask:
        check_indices(goals, "goal", 0, num_states - 1, ("position",))
    elif not is_traced(goals):
        refuse(~goals.any(1), goals.sum(1), "The mask holds no state at {place}.", ("goal set",))
    return to_device(goals, bool if is_mask else np.int32)


@partial(jax.jit, static_argnames=("throw", "careful", "roundings"))
def solve_goals(
    mdp: MDP,
    goals: jax.Array,
    discount: Discount,
    accuracy: Accuracy,
    *,
    throw: bool,
    careful: bool = True,
    roundings: int = 0,
) -> HittingCosts:
    """`hitting_costs` for checked arguments."""
    valid = is_valid(mdp) & (discount.gamma >= 0) & (discount.complement >= 0)
    if goals.ndim == 1:
        valid &= jnp.all((goals >= 0) & (goals < mdp.num_states))
    else:
        valid &= goals.any(1).all()

    table = bellman(mdp, mdp.costs, discount)
    criterion = Criterion(relative=True, roundings=roundings)
    num_goals = len(goals)
    lanes = _lanes(mdp.num_states * (1 if is_narrow(table) else mdp.num_actions), num_goals)
    # The last block overlaps the one before it, so that the output needs no padding.
    starts = np.minimum(np.arange(0, num_goals, lanes), num_goals - lanes)
    if len(starts) > 1:
        goals = goals[(starts[:, None] + np.arange(lanes)).ravel()]
    goal_words = pack_goals(goals, mdp.num_states)
    reach = sure_to_arrive(table, goal_words)
    colouring = (
        colour(table)
        if is_narrow(table) and _is_large(mdp, goals) and not len(reach.moves)
        else None
    )

    cheapest = table.cost.min()

    def passes(bound: jax.Array) -> jax.Array:
        return accuracy.accepts(bound) if careful else bound <= accuracy.aim(mdp.num_states)

    def solve_block(state: tuple[Any, ...]) -> tuple[tuple[Any, ...], jax.Array]:
        cost, policy, bound, block = state
        words = -(-lanes // WORD)
        *packed, moves = (
            lax.dynamic_slice_in_dim(every, block * words, words, -1)
            for every in (goal_words, reach.finite, reach.moves)
        )

        def unpacked() -> tuple[jax.Array, jax.Array]:
            goal, finite = (unpack(some, lanes) for some in packed)
            # Exact where every move costs the same, and otherwise too low, as a start must be.
            count = unpack_counts(moves, lanes).astype(mdp.dtype)
            return goal, jnp.where(finite, jnp.where(count > 0, count * cheapest, 0), jnp.inf)

        goal, start = apart(unpacked)
        found = solve(table, criterion, accuracy, goal, start, reach.depth, colouring, careful)
        values, actions = apart(lambda: (found.values.T, found.policy.T))
        row = jnp.minimum(block * lanes, num_goals - lanes)
        cost = lax.dynamic_update_slice_in_dim(cost, values, row, 0)
        policy = lax.dynamic_update_slice_in_dim(policy, actions, row, 0)
        bound = jnp.maximum(bound, found.bound.max())
        return (cost, policy, bound, block + 1), throw & ~passes(bound)

    shape = num_goals, mdp.num_states
    empty = (
        jnp.full(shape, jnp.nan, mdp.dtype),
        jnp.full(shape, -1, jnp.int32),
        jnp.zeros((), mdp.dtype),
    )
    state = iterate(solve_block, (*empty, jnp.int32(0)), jnp.where(valid, len(starts), 0))[0]
    cost, policy, bound, _ = state
    bound = jnp.where(valid, bound, jnp.inf)
    converged = passes(bound)
    if throw and careful:
        cost, policy = spoil_unless(converged, (cost, policy))
    return HittingCosts(cost, policy, bound, converged)


# That pass splits each reduction into several CPU kernels, which are a fifth of the compile time.
_solve_quickly = jax.jit(
    partial(solve_goals, throw=True, careful=False),
    compiler_options={"xla_disable_hlo_passes": "tree_reduction_rewriter"},
)


def _is_large(mdp: MDP, goals: jax.Array) -> bool:
    return mdp.num_states * len(goals) >= 2**16


def _lanes(rows: int, num_goals: int) -> int:
    """Goals per block: enough for long vectors, and few enough for a CPU's cache."""
    elements = 2**20 if on_cpu() else 2**24
    most = max(elements // rows // WORD, 1) * WORD
    if on_cpu():
        most = min(most, 256)
    if num_goals <= most:
        return num_goals
    blocks = -(-num_goals // most)
    return -(-num_goals // (blocks * WORD)) * WORD


@jax.jit
def _q_values(mdp: MDP, cost: jax.Array, discount: Discount) -> jax.Array:
    ahead = jnp.where(discount.gamma == 0, 0, discount.gamma * mdp.expect(cost))
    q = jnp.where(cost[..., None] == 0, 0, -(mdp.costs + ahead))
    return spoil_unless(is_valid(mdp) & (discount.gamma >= 0) & (discount.complement >= 0), q)
