"""End components of free actions: the sets of states in which one can circle for ever, for free.

Circling is not arriving, but the Bellman equation cannot tell. So each such set is treated as one
state that keeps only the actions that leave it (de Alfaro, 1997), and the equation then has one
solution.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

from hodojax._numerics.loops import iterate
from hodojax._numerics.rows import product
from hodojax.planning.equation import Equation, PerAction, PerState

Group = Int[Array, " states"]
"""For each state, the least member of its end component."""


def end_components(equation: Equation) -> tuple[Group, Bool[Array, "states actions"]]:
    """The maximal end components, and the free actions that stay within them.

    States that reach each other agree on the least state that they reach, and on the least that
    reaches them. Actions that cross between states which disagree are dropped, until none is left.
    """
    states, possible = jnp.arange(len(equation.price), dtype=jnp.int32), equation.weights > 0
    targets = jnp.broadcast_to(equation.successors, possible.shape)

    def prune(state: tuple[jax.Array, jax.Array]) -> tuple[tuple[jax.Array, jax.Array], jax.Array]:
        inside = state[1]
        heads = jnp.where(possible & inside[..., None], targets, states[:, None, None])

        def pass_on(least: jax.Array) -> tuple[jax.Array, jax.Array]:
            ahead = jnp.minimum(least[0], least[0][heads].min((1, 2)))
            behind = least[1].at[heads].min(least[1][:, None, None])
            new = jnp.stack([ahead[ahead], behind[behind]])  # Jumping halves each path.
            return new, jnp.all(new == least)

        least = iterate(pass_on, jnp.stack([states, states]), len(states))[0]
        kept = inside & jnp.all(least[:, heads] == least[:, :, None, None], (0, 3))
        return (least[0], kept), jnp.all(kept == inside)

    free = (equation.price[..., 0] == 0) & (equation.exit[..., 0] == 0)
    return iterate(prune, (states, free), free.size + 1)[0]


def least_in_group(scores: PerAction, group: Group) -> tuple[PerState, Int[Array, "states goals"]]:
    """The least score among each group's actions, and its state × actions + action."""
    own, count = scores.min(1), scores.shape[0] * scores.shape[1]
    best = own.at[group].min(own)[group]
    choice = jnp.arange(0, count, scores.shape[1])[:, None] + scores.argmin(1)
    choice = jnp.where(own == best, choice, count - 1).astype(jnp.int32)
    return best, choice.at[group].min(choice)[group]


def steer(
    equation: Equation,
    allowed: Bool[Array, "states actions goals"],
    goal: Bool[Array, "states goals"],
    policy: Int[Array, "states goals"],
) -> Int[Array, "states goals"]:
    """Fill the gaps in a policy with allowed actions that are likeliest to move toward its rest."""

    def extend(policy: jax.Array) -> tuple[jax.Array, jax.Array]:
        done = goal | (policy >= 0)
        chance = equation.exit + product(equation.weights, equation.successors, done)
        chance = jnp.where(allowed, chance, 0)
        fresh = ~done & (chance.max(1) > 0)
        return jnp.where(fresh, chance.argmax(1).astype(jnp.int32), policy), ~fresh.any()

    return iterate(extend, policy, len(policy))[0]
