"""Derivatives of solved values, by the implicit function theorem.

At the solution, each state's Bellman residual under the optimal policy is 0. It stays 0 as the
model changes, so dV solves one linear system per goal, and no iteration of the solver is retraced.
"""

from functools import partial

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from hodojax._numerics.loops import iterate, solve_by_series
from hodojax._runtime import tuning
from hodojax._runtime.arrays import epsilon
from hodojax._runtime.failure import nan_unless
from hodojax._runtime.memory import block_size
from hodojax.model.rows import Linear
from hodojax.planning.equation import Problem
from hodojax.planning.objectives import CHANCE, SUCCESSOR, Objective

_MOST_COPIED = 2**27


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def as_function_of(
    objective: Objective,
    problem: Problem,
    values: Float[Array, "goals states"],
    policy: Int[Array, "goals states"],
) -> Float[Array, "goals states"]:
    """`values`, which `policy` earns, with their derivative. Action -1 has none."""
    return values


@as_function_of.defjvp
def _(objective: Objective, primals: tuple, tangents: tuple) -> tuple[jax.Array, jax.Array]:
    problem, _, policy = primals
    values = as_function_of(objective, *primals)
    num_goals, num_states = values.shape
    direct = num_goals * num_states**3 <= tuning.MOST_DIRECT_WORK * (32 if num_goals == 1 else 1)
    entries = problem.rows.chain(policy[0]).probabilities.size
    # Building the matrix takes a copy of a ragged model's entries for each state.
    direct &= problem.rows.sizes.regular or num_states * entries <= _MOST_COPIED
    work = max(entries, direct * num_states**2) * values.dtype.itemsize
    # A failure reaches the derivative at both ends, so that forward and reverse mode both see it.
    solved = ~jnp.isnan(values).any()
    tangent = jax.tree.map(
        lambda x: x if x.dtype == jax.dtypes.float0 else nan_unless(solved, x), tangents[0]
    )

    def one_goal(own: tuple) -> jax.Array:
        pair = problem._replace(chance=own[2]), tangent._replace(chance=own[3])
        return _change(objective, *pair, own[0], own[1], direct)

    size = block_size(work / 4, num_goals)
    change = lax.map(one_goal, (values, policy, problem.chance, tangent.chance), batch_size=size)
    return values, nan_unless(solved, change)


def _change(
    objective: Objective,
    problem: Problem,
    tangent: Problem,
    values: Float[Array, " states"],
    policy: Int[Array, " states"],
    direct: bool,
) -> Float[Array, " states"]:
    active = (policy >= 0) & ((objective is not CHANCE) | (values < 1))
    policy = jnp.maximum(policy, 0)
    choices, here, there, _, total = problem.rows.chain(policy)
    known = jnp.where(jnp.isfinite(values), values, 0)
    # A cost has no finite derivative in a chance of moving to an infinite one, so that is left out.
    finite = here(active) & jnp.isfinite(values)[there]
    counts = finite & (there != here(jnp.arange(len(values))))

    def steps(values: jax.Array) -> jax.Array:
        return jnp.where(counts, values[there] - here(values), 0)

    def residual(problem: Problem, values: jax.Array, steps: jax.Array) -> jax.Array:
        """From the rows as given, so that their empty entries have derivatives too."""
        p, (gamma, complement) = problem.rows.chain(policy).probabilities, problem.discount
        if objective is SUCCESSOR:
            spent = problem.durations[choices]  # type: ignore[index]
            growth = jnp.expm1(jnp.minimum(-problem.discount.decay * (here(spent) + steps), 80))
            return -total(p * jnp.where(finite, growth, -1)) / problem.discount.decay
        paid = jnp.where(active, problem.rows.costs[choices], 0)
        paid *= 1 if problem.chance is None else problem.chance
        return gamma * total(p * steps) + total(p) * (paid - complement * values)

    slopes = jax.grad(lambda *given: residual(problem, *given).sum(), (0, 1))
    own, weights = slopes(known, steps(known))
    leaving = lax.stop_gradient(jnp.where(active, total(jnp.where(counts, weights, 0)) - own, 1))

    def system(x: jax.Array) -> jax.Array:
        return jnp.where(active, -(total(weights * steps(x)) + own * x) / leaving, x)

    push = jax.jvp(lambda given: residual(given, known, steps(known)), (problem,), (tangent,))[1]
    solve = partial(lax.custom_linear_solve, solve=_factorise, transpose_solve=_factorise)
    return (solve if direct else solve_by_series)(system, jnp.where(active, push / leaving, 0))


def _factorise(system: Linear, b: jax.Array) -> jax.Array:
    """LU, refined against `system`, whose differences keep a rare exit that the matrix rounds."""
    factors = jax.scipy.linalg.lu_factor(jax.vmap(system, 1, 1)(jnp.eye(len(b), dtype=b.dtype)))

    def refine(state: tuple) -> tuple[tuple, jax.Array]:
        step = jax.scipy.linalg.lu_solve(factors, b - system(state[0]))
        x = state[0] + step
        moved = abs(step).max() / jnp.maximum(abs(x).max(), jnp.finfo(b.dtype).tiny)
        return (x, moved), ~(moved > 16 * epsilon(b.dtype)) | (moved > state[1] * 0.75)

    x, moved = iterate(refine, (jnp.zeros_like(b), jnp.asarray(jnp.inf, b.dtype)), 64)[0]
    return jnp.where(moved <= epsilon(b.dtype) ** 0.5, x, jnp.nan)
