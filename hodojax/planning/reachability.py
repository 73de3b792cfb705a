"""Which states can be sure to reach each goal, worked out for 32 goals per machine word."""

import jax
import jax.numpy as jnp
import numpy as np

from hodojax.core.loops import iterate
from hodojax.model.rows import fold_rows, take
from hodojax.planning.bellman import Bellman, fold_actions

WORD = 32
_BITS = np.uint32(1) << np.arange(WORD, dtype=np.uint32)
_NONE, _ALL = np.uint32(0), ~np.uint32(0)


def pack_goals(goals: jax.Array, num_states: int) -> jax.Array:
    """State numbers [G], or a mask [G, S], as words [S, ⌈G / 32⌉]."""
    num_words = -(-len(goals) // WORD)
    if goals.ndim == 1:
        lane = np.arange(len(goals))
        words = jnp.zeros((num_states, num_words), jnp.uint32)
        return words.at[goals, lane // WORD].add(_BITS[lane % WORD])
    mask = jnp.pad(goals, [(0, -len(goals) % WORD), (0, 0)]).reshape(num_words, WORD, num_states)
    return jnp.where(mask, _BITS[:, None], _NONE).sum(1, dtype=jnp.uint32).T


def unpack(words: jax.Array, lanes: int) -> jax.Array:
    """Words [S, W] as a mask [S, lanes]."""
    return (words[..., None] & _BITS[:lanes] != 0).reshape(len(words), -1)[:, :lanes]


def sure_to_arrive(table: Bellman, goals: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The states from which some policy arrives with probability 1, and a count of search steps.

    This is de Alfaro's nested fixed point: keep the states that can reach the goal by actions that
    never leave the kept states, and repeat until none is dropped.
    """
    limit = len(goals) + 1

    def spread(kept: jax.Array, reached: jax.Array) -> jax.Array:
        def through(rows: Bellman, _: jax.Array) -> jax.Array:
            def some(words: jax.Array) -> jax.Array:
                return fold_rows(
                    rows.weights,
                    rows.successors,
                    lambda w, s: take(words, s) & _word(w > 0),
                    jnp.bitwise_or,
                )

            safe = _word(jnp.isfinite(rows.cost)) & ~some(~kept)
            return safe & (some(reached) | _word(rows.exit > 0))

        return goals | fold_actions(table, through, jnp.bitwise_or)

    def prune(state: tuple[jax.Array, jax.Array]) -> tuple[tuple[jax.Array, jax.Array], jax.Array]:
        kept, depth = state

        def grow(reached: jax.Array) -> tuple[jax.Array, jax.Array]:
            more = spread(kept, reached)
            return more, jnp.all(more == reached)

        reached, _, steps = iterate(grow, goals, limit)
        return (reached, jnp.maximum(depth, steps)), jnp.all(reached & used == kept & used)

    used = jax.lax.reduce(goals, _NONE, jax.lax.bitwise_or, (0,))
    used |= jnp.where(jnp.any(table.exit > 0), _ALL, _NONE)
    return iterate(prune, (jnp.full_like(goals, _ALL), jnp.int32(0)), limit)[0]


def _word(flag: jax.Array) -> jax.Array:
    return jnp.where(flag, _ALL, _NONE)[:, None]
