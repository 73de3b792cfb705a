"""What the moves alone show of a goal, before any value is known. `known.h` is its twin."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool

from hodojax._numerics.loops import iterate
from hodojax._numerics.reachability import risky_actions
from hodojax._numerics.rows import fold_rows, take
from hodojax.planning.equation import Equation, PerState, StateMask

Actions = Bool[Array, "states actions #goals"]


def sure(equation: Equation, exit_arrives: bool, goal: StateMask, *sets: Actions) -> list[Actions]:
    """For each set of actions, those after which one can be sure to arrive by that set alone."""
    shape = *equation.price.shape[:2], goal.shape[1]
    allowed = jnp.concatenate([jnp.broadcast_to(each, shape) for each in sets], -1)
    exits, goals = exit_arrives & (equation.exit[..., 0] > 0), jnp.tile(goal, len(sets))
    risky = risky_actions(equation.successors, equation.weights > 0, exits, goals, allowed)
    return jnp.split(~risky, len(sets), -1)


def conditioned(equation: Equation, chance: PerState, bound: jax.Array | float) -> Equation:
    """Only the actions that tie for the best chance, with each cost weighted by that chance."""
    free = equation._replace(price=jnp.where(equation.price < jnp.inf, 0, equation.price))
    gap, error = free.gaps(chance)
    here = chance[:, None]

    def may_fail(weight: jax.Array, successor: jax.Array) -> jax.Array:
        return (weight[..., None] > 0) & (take(chance, successor) < 1)

    risks = fold_rows(equation.weights, equation.successors, may_fail, jnp.logical_or)
    ties = jnp.where(here == 1, ~risks, gap + error + 3 * bound * here >= 0)
    return equation._replace(allowed=ties, share=here)


def luckiest(equation: Equation, goal: StateMask) -> PerState:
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
