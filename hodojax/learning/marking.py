"""What the outcomes seen so far prove about reaching each goal."""

import jax
import jax.numpy as jnp

from hodojax.model.mdp import unchecked
from hodojax.model.rows import fold_rows, take
from hodojax.planning.bellman import Discount, bellman
from hodojax.planning.reachability import pack_goals, sure_to_arrive, unpack


def risky_actions(
    successors: jax.Array, seen: jax.Array, hopeful: jax.Array, goals: jax.Array, gamma: jax.Array
) -> jax.Array:
    """[S, A, G] actions after which arrival is not certain, going by the `seen` outcomes [S, A, K].

    An untried action arrives at once where it is `hopeful` [S, A], and otherwise never.
    """
    tried = seen.any(-1)
    hopeful &= ~tried
    # A table of width 1 would be searched as if every action had the same chance of an exit.
    wide = [(0, 0), (0, 0), (0, 1)]
    costs = jnp.where(tried, 1, jnp.inf).astype(gamma.dtype)
    known = unchecked(
        jnp.pad(successors, wide), jnp.pad(seen, wide).astype(costs.dtype), costs, costs
    )
    table = bellman(known, costs, Discount(gamma, 1 - gamma))
    table = table._replace(cost=jnp.where(hopeful, 1, table.cost), exit=table.exit + hopeful)
    lost = ~sure_to_arrive(table, pack_goals(goals, len(seen))).finite

    def meets(was_seen: jax.Array, successor: jax.Array) -> jax.Array:
        return jnp.where(was_seen[..., None], take(lost, successor), 0)

    words = fold_rows(seen, successors, meets, jnp.bitwise_or)
    risky = unpack(words.reshape(tried.size, -1), len(goals)).reshape(*tried.shape, -1)
    return risky | ~(tried | hopeful)[..., None]
