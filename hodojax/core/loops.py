"""The loops that solvers are made of. They run on the device and batch under `vmap`."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike

T = TypeVar("T")


def iterate(
    step: Callable[[T], tuple[T, jax.Array]], state: T, limit: ArrayLike
) -> tuple[T, jax.Array, jax.Array]:
    """Apply `step`, which returns (state, done), until it is done or has run `limit` times.

    Returns the last state, whether it was done, and the number of steps.
    """

    def body(carry: tuple[T, jax.Array, jax.Array]) -> tuple[T, jax.Array, jax.Array]:
        return *step(carry[0]), carry[2] + 1

    start = state, jnp.asarray(False), jnp.int32(0)
    return lax.while_loop(lambda carry: ~carry[1] & (carry[2] < limit), body, start)


def when(needed: ArrayLike, work: Callable[[T], T], state: T) -> T:
    """`work(state)` if needed, otherwise `state`.

    Under `vmap`, `lax.cond` always runs both branches. A loop of at most one step skips the work
    unless some member of the batch needs it.
    """
    return iterate(lambda s: (work(s), jnp.asarray(True)), state, jnp.int32(needed))[0]
