"""Which states can be sure to reach each goal, worked out for 32 goals to a machine word."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Int, UInt32

from hodojax._numerics.loops import iterate
from hodojax._numerics.rows import take

Words = UInt32[Array, "states words"]

_BITS = np.uint32(1) << np.arange(32, dtype=np.uint32)
_NONE, _ALL = np.uint32(0), ~np.uint32(0)


def risky_actions(
    successors: Int[Array, "*rows width"],
    possible: Bool[Array, "states actions width"],
    exits: Bool[Array, "states actions"],
    goal: Bool[Array, "states goals"],
    allowed: Bool[Array, "states actions goals"] | bool = True,
) -> Bool[Array, "states actions goals"]:
    """The actions after which no policy is sure to arrive, by de Alfaro's (1997) fixed point.

    Keep the states that can reach the goal by actions that never leave the kept states, and repeat
    until none is dropped. An action that `exits` has a chance of arriving at once. One that neither
    exits nor has a possible outcome is unavailable, as is one that is not `allowed`, and
    counts as risky.
    """
    num_states, num_goals = goal.shape
    goals = _pack(goal)
    usable = _pack((possible.any(-1) | exits)[..., None] & allowed)
    exits = jnp.where(exits, _ALL, _NONE)[..., None]

    def may_enter(states: Words) -> UInt32[Array, "states actions words"]:
        return _union(jnp.where(possible[..., None], take(states, successors), _NONE), 2)

    def prune(kept: Words) -> tuple[Words, jax.Array]:
        safe = usable & ~may_enter(~kept)

        def grow(reached: Words) -> tuple[Words, jax.Array]:
            more = goals | _union(safe & (exits | may_enter(reached)), 1)
            return more, jnp.all(more == reached)

        reached = iterate(grow, goals, num_states + 1)[0]
        return reached, jnp.all(reached == kept)

    kept = iterate(prune, jnp.full_like(goals, _ALL), num_states + 1)[0]
    risky = (~usable | may_enter(~kept))[..., None] & _BITS != 0
    return risky.reshape(*possible.shape[:2], -1)[..., :num_goals]


def _pack(mask: Bool[Array, "*rows goals"]) -> UInt32[Array, "*rows words"]:
    padded = jnp.pad(mask, [*[(0, 0)] * (mask.ndim - 1), (0, -mask.shape[-1] % 32)], "edge")
    return _union(jnp.where(padded.reshape(*mask.shape[:-1], -1, 32), _BITS, _NONE), mask.ndim)


def _union(words: jax.Array, axis: int) -> jax.Array:
    return lax.reduce(words, _NONE, lax.bitwise_or, (axis,))
