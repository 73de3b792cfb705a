"""Derivatives against closed forms, and against differences of independent float64 answers."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

import hodojax as hj
from tests.references import (
    square_costs,
    square_curvature,
)


def difference(f, x=0.0, h=1e-6):
    return (f(x + h) - f(x - h)) / (2 * h)


def square_matrix(p):
    return jnp.where(square_costs(0.5) == 2, 1 / p, square_costs(0.5))


@pytest.mark.slow
def test_defect_and_curvature_of_the_square():
    def both(p):
        matrix = square_matrix(p)
        return hj.schoenberg(matrix).defect, hj.embed(matrix, geometry="auto").curvature

    def defect(p):
        return max(1 / (2 * p * p) - 1, 0) / np.sqrt(1 / (2 * p**4) + (1 - 1 / (2 * p * p)) ** 2)

    p = np.concatenate([[0.5**0.5, 0.5005, 0.502], np.linspace(0.505, 0.99, 98)])
    found = np.transpose(jax.jit(jax.vmap(jax.jacrev(both)))(p.astype(np.float32)))
    assert_allclose(found[1:, 0], [difference(defect, x) for x in p[1:]], 1e-3, 1e-4)
    assert_allclose(found[:, 1], [difference(square_curvature, x, 1e-5) for x in p], 2e-3, 2e-3)


@pytest.mark.parametrize(
    ("geometry", "lift", "derivative"), [("spherical", 2, jax.jacfwd), ("auto", 0.5, jax.jacrev)]
)
@pytest.mark.slow
def test_curvature_and_distances_of_noisy_points(x64, geometry, lift, derivative):
    rng = np.random.default_rng(0)
    points = rng.normal(size=(12, 3)) + np.array([0, 0, lift])
    angles = np.arccos(np.clip(1 - cdist(points, points, "cosine"), -1, 1))
    noise, direction = (np.triu(m, 1) + np.triu(m, 1).T for m in rng.normal(size=(2, 12, 12)))

    @jax.jit
    def fitted(t):
        fit = hj.embed(angles * (1 + 0.02 * noise + t * direction), geometry=geometry)
        return jnp.stack([fit.curvature, fit.stress, fit.distances[0, 1]])

    assert fitted(0.0)[0] > 0.5
    assert_allclose(jax.jit(derivative(fitted))(0.0), difference(fitted, h=1e-4), 2e-3)


def test_a_change_that_splits_repeated_eigenvalues():
    corners = np.array([[0.0, 0], [1, 0], [0, 1], [1, 1]])
    motion = np.random.default_rng(0).normal(size=corners.shape)

    def given(t):
        return cdist(corners + t * motion, corners + t * motion)

    realised = jax.jit(lambda d, change: jax.jvp(lambda d: hj.embed(d).distances, (d,), (change,)))
    assert_allclose(realised(given(0), difference(given))[1], difference(given), atol=1e-4)
