"""Prototypes among places: k-means (Lloyd, 1982), seeded as by Arthur and Vassilvitskii (2007).

SciPy's and scikit-learn's do not run under `jit`.
"""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, Scalar

from hodojax._numerics.spectra import matmul

Places = Float[Array, "_ place"]

_CANDIDATES, _ROUNDS = 8, 12


@partial(jax.jit, static_argnums=1)
def k_means(places: Places, count: int, key: PRNGKeyArray) -> tuple[Places, Scalar]:
    """`count` centres, and the mean squared distance to the nearest."""

    def seed(nearest: jax.Array, key: PRNGKeyArray) -> tuple[jax.Array, jax.Array]:
        """The best of a few places, each drawn in proportion to its squared distance."""
        candidates = jax.random.choice(key, places, (_CANDIDATES,), p=nearest + 1e-30)
        left = jnp.minimum(nearest, squared_gaps(candidates, places))
        best = left.sum(1).argmin()
        return left[best], candidates[best]

    def move(_: int, centres: Places) -> Places:
        members = jax.nn.one_hot(squared_gaps(places, centres).argmin(1), count, dtype=places.dtype)
        sizes = members.sum(0)[:, None]
        return jnp.where(sizes > 0, matmul(members.T, places) / jnp.maximum(sizes, 1), centres)

    far = jnp.full(len(places), 4 * (places**2).sum(1).max())
    centres = jax.lax.scan(seed, far, jax.random.split(key, count))[1]
    centres = jax.lax.fori_loop(0, _ROUNDS, move, centres)
    return centres, squared_gaps(places, centres).min(1).mean()


def squared_gaps(ours: Places, theirs: Places) -> Float[Array, "n m"]:
    across = matmul(ours, theirs.T)
    return jnp.maximum((ours**2).sum(1, keepdims=True) - 2 * across + (theirs**2).sum(1), 0)
