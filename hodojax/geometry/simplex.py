"""The curvature at which n points lose a dimension and lie in n − 2, found as a root.

Any n points fit in n − 1 dimensions over an interval of curvatures, and flatten at its two ends
(Wald, 1935, for four points). The stress is 0 at both, so minimising it would pick one by chance.
"""

import jax
import jax.numpy as jnp
from jax import lax

from hodojax.core.arrays import epsilon
from hodojax.geometry.search import minimise
from hodojax.geometry.spaces import Sign, tangent


def is_simplex(num_points: int, dim: int) -> bool:
    """Whether there are so few points that the curvature alone can make them fit."""
    return num_points <= dim + 2


def flattening_size(distances: jax.Array, sign: Sign, grid: jax.Array) -> jax.Array:
    """|K| at the end of the interval nearest to 0 on this side, within the range of `grid`.

    Where the interval does not reach this side, the |K| that comes closest to fitting.
    """
    eps = epsilon(distances.dtype)

    def shortfall(size: jax.Array) -> tuple[jax.Array, None]:
        return jnp.minimum(thickness(distances, sign, size) + 4 * eps, 0) ** 2, None

    inside = minimise(shortfall, grid, None)[0]
    starts_inside = thickness(distances, sign, grid[0]) > 0

    def halve(_: int, ends: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        middle = (ends[0] + ends[1]) / 2
        crossed = (thickness(distances, sign, middle**2) > 0) != starts_inside
        return jnp.where(crossed, ends[0], middle), jnp.where(crossed, middle, ends[1])

    far = jnp.sqrt(jnp.where(starts_inside, grid[-1], inside))
    steps = jnp.finfo(distances.dtype).nmant + 6
    return lax.fori_loop(0, steps, halve, (jnp.zeros_like(far), far))[1] ** 2


def thickness(distances: jax.Array, sign: Sign, size: jax.Array) -> jax.Array:
    """The least eigenvalue in the tangent space over their sum: 0 where the points flatten."""
    plane = tangent(distances, sign, size)
    # The centre itself is a null vector of every such matrix; lift it out of the way.
    null = plane.weights / plane.scaling
    null /= abs(null).max()
    total = jnp.maximum(abs(jnp.diagonal(plane.gram)).sum(), jnp.finfo(size.dtype).tiny)
    return jnp.linalg.eigvalsh(plane.gram / total + null[:, None] * null)[0]
