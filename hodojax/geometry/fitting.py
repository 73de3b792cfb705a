"""Fitting points, and their curvature, to distances whose largest is 1."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from hodojax.core.arrays import epsilon, fixed_sample
from hodojax.core.loops import choose
from hodojax.geometry.eigen import leading_factor
from hodojax.geometry.search import minimise
from hodojax.geometry.simplex import flattening_size, is_simplex
from hodojax.geometry.spaces import Sign, curved_distances, flat_distances, place, root
from hodojax.geometry.spectrum import gram

_MOST_SEARCHED = 1024
"""The search places the points some 20 times, so beyond this many it looks at a sample."""


class Fit(NamedTuple):
    points: jax.Array
    curvature: jax.Array
    distances: jax.Array
    stress: jax.Array
    solved: jax.Array  # The eigenvectors and the search converged.
    at_limit: jax.Array  # The stress was still falling at the steepest curvature that can be held.


def stress_noise(dtype: np.dtype) -> float:
    """A difference in stress that rounding alone can make."""
    return 32 * epsilon(dtype)


def fit_flat(distances: jax.Array, dim: int) -> Fit:
    """Classical scaling (Torgerson, 1952)."""
    points, solved = leading_factor(gram(distances), dim)
    realised = flat_distances(points)
    stress = root(_squared_stress(realised, distances))
    return Fit(points, jnp.zeros_like(stress), realised, stress, solved, jnp.asarray(False))


def fit_curved(distances: jax.Array, dim: int, sign: Sign) -> Fit:
    """The curvature of this sign, or 0, at which classical scaling has the least stress."""
    grid = jnp.asarray(_sizes(sign, distances.dtype))
    noise = stress_noise(distances.dtype)

    def finish(size: jax.Array, points: jax.Array, solved: jax.Array) -> Fit:
        realised = curved_distances(points, sign, size)
        stress = root(_squared_stress(realised, distances))
        at_limit = (sign < 0) & (size > 0.95 * grid[-1])
        return Fit(points, sign * size + 0, realised, stress, solved, at_limit)

    def against_flat(size: jax.Array, found: jax.Array) -> Fit:
        points, solved = place(distances, dim, sign, size)
        flat, curved = fit_flat(distances, dim), finish(size, points, solved & found)
        wins = (flat.stress > noise) & (curved.stress < flat.stress) & (size > 0)
        return choose(wins | ~curved.solved, curved, flat)

    if is_simplex(len(distances), dim):
        return against_flat(flattening_size(distances, sign, grid), jnp.asarray(True))
    sample = fixed_sample(len(distances), max(_MOST_SEARCHED, 8 * dim))
    if len(sample) < len(distances):
        size, _, found = _least_stress(distances[sample][:, sample], dim, sign, grid)
        return against_flat(size, found)
    return finish(*_least_stress(distances, dim, sign, grid))


def _least_stress(
    distances: jax.Array, dim: int, sign: Sign, grid: jax.Array
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The best |K|, the points there, and success."""

    def objective(size: jax.Array) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
        placed = place(distances, dim, sign, size)
        square = _squared_stress(curved_distances(placed[0], sign, size), distances)
        # Flat space wins ties: points on a line, for one, fit every curvature.
        favoured = jnp.maximum(jnp.sqrt(square) - stress_noise(size.dtype), 0) ** 2
        return jnp.where(size == 0, favoured, square), placed

    blank = jnp.zeros((len(distances), dim), distances.dtype), jnp.asarray(False)
    size, (points, solved), ended = minimise(objective, grid, blank)
    return size, points, solved & ended


def _sizes(sign: Sign, dtype: np.dtype) -> np.ndarray:
    """Values of |K| to start from, up to the most that is possible."""
    if sign > 0:  # The largest distance can be at most half of a great circle.
        kappa = np.linspace(0, np.pi, 9)
    else:  # cosh κ must stay within the dtype's range.
        most = 0.9 * np.log(np.finfo(dtype).max)
        kappa = np.append(0, np.geomspace(1, most, int(2.5 * np.log(most)) + 1))
    return (kappa**2).astype(dtype)


def _squared_stress(realised: jax.Array, distances: jax.Array) -> jax.Array:
    return jnp.sum((realised - distances) ** 2) / jnp.maximum(jnp.sum(distances**2), 1)
