import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

import hodojax as hj
from tests.references import square_costs, square_curvature


def on_a_sphere(count, radius, seed=0, lift=0):
    points = np.random.default_rng(seed).normal(size=(count, 3)) + np.array([0, 0, lift])
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    return 2 * radius * np.arcsin(cdist(points, points) / 2)


def in_the_hyperbolic_plane(count, radius, seed=0):
    points = np.random.default_rng(seed).uniform(-0.65, 0.65, (count, 2))
    return radius * poincare_distances(points)


def poincare_distances(points):
    room = np.sqrt(1 - (np.asarray(points, float) ** 2).sum(1))
    return 2 * np.arcsinh(cdist(points, points) / np.outer(room, room))


@pytest.mark.parametrize("p", [0.5, 0.6, 0.5**0.5, 0.9, 1])
def test_the_spectrum_of_the_square(p):
    spectrum = hj.schoenberg(square_costs(p))
    large = 1 / (2 * p**2)
    assert_allclose(spectrum.eigenvalues, sorted([large, large, 1 - large, 0])[::-1], atol=1e-6)
    assert spectrum.is_euclidean == (p >= 0.5**0.5)
    assert spectrum.rank == (2 if p == 0.5**0.5 else 3)
    assert_allclose(
        spectrum.defect, max(large - 1, 0) / np.hypot(2**0.5 * large, 1 - large), 0, 1e-6
    )


def test_the_unit_square_and_the_regular_tetrahedron():
    for p, dim in ((0.5**0.5, 2), (1, 3)):
        points = hj.embed(square_costs(p), dim).points
        assert_allclose(cdist(points, points), square_costs(p), atol=1e-6)


@pytest.mark.parametrize(
    ("p", "curvature"),
    [
        (0.2, np.pi**2 / 4),
        (0.5, np.pi**2 / 4),
        (0.6, 2.067678),
        (0.7, 0.231555),
        (0.5**0.5, 0),
        (0.75, -1.895380),
        (0.8, -5.894828),
        (0.99, -4708.92),
    ],
)
def test_the_curvature_of_the_square(p, curvature):
    result = hj.embed(square_costs(p), geometry="auto")
    assert_allclose(result.curvature, curvature, 5e-5)
    assert_allclose(result.distances, square_costs(p), atol=1e-5)


@pytest.mark.slow
def test_no_p_lands_on_the_other_exact_fit():
    ps = np.linspace(0.5, 0.99, 500)
    fit = jax.vmap(lambda costs: hj.embed(costs, geometry="auto").curvature)
    found = fit(np.stack([square_costs(p) for p in ps]))
    assert_allclose(found, [square_curvature(p) for p in ps], 1e-4, 2e-5)


def test_the_tetrahedron_has_no_finite_negative_curvature_and_says_so():
    with pytest.warns(RuntimeWarning, match="No finite"):
        result = hj.embed(square_costs(1), geometry="auto")
    assert not result.converged
    wrapped = hj.embed(square_costs(1), geometry="spherical")
    assert_allclose(wrapped.curvature, np.arccos(-1 / 3) ** 2, 1e-5)


@pytest.mark.parametrize("lift", [0, 3])
@settings(max_examples=15)
@given(seed=st.integers(0, 2**32))
def test_points_on_a_sphere(lift, seed):
    distances = on_a_sphere(25, 3, seed, lift)
    result = hj.embed(distances, geometry="auto")
    assert result.geometry == "spherical"
    assert_allclose(result.curvature, 1 / 9, 1e-3)
    assert_allclose(result.distances, distances, atol=1e-3)
    assert result.improvement > 0.99
    assert_allclose(result.ambient @ result.ambient.T, 9 * np.cos(distances / 3), atol=2e-2)


@settings(max_examples=15)
@given(seed=st.integers(0, 2**32))
def test_points_in_the_hyperbolic_plane(seed):
    distances = in_the_hyperbolic_plane(25, 2, seed)
    result = hj.embed(distances, geometry="auto")
    assert_allclose(result.curvature, -1 / 4, 1e-4)
    assert_allclose(result.distances, distances, atol=1e-3)
    assert_allclose(2 * poincare_distances(result.poincare), distances, atol=2e-3)


def test_flat_points_get_no_curvature():
    points = np.random.default_rng(0).normal(size=(25, 2))
    assert hj.embed(cdist(points, points), geometry="auto").curvature == 0


def test_the_curvature_of_many_points():
    distances = in_the_hyperbolic_plane(1100, 2)
    result = hj.embed(distances, geometry="hyperbolic")
    assert_allclose(result.curvature, -1 / 4, 1e-4)
    assert_allclose(result.distances, distances, atol=1e-3)


def test_the_iterative_eigenvectors_are_the_largest_and_not_the_largest_in_magnitude():
    side = np.arange(400) % 2
    line = np.random.default_rng(0).uniform(size=(400, 3)) * [1, 0.8, 0.6]
    distances = np.sqrt(cdist(line, line) ** 2 + 4 * (side[:, None] == side) * (1 - np.eye(400)))
    centre = np.eye(400) - 1 / 400
    values, vectors = np.linalg.eigh(-centre @ distances**2 @ centre / 2)
    assert -values[0] > values[-1]
    expected = vectors[:, :-4:-1] * np.sqrt(values[:-4:-1])
    points = hj.embed(distances, 3).points
    assert_allclose(points * np.sign((points * expected).sum(0)), expected, atol=1e-4)


@pytest.mark.parametrize("size", [1, 4, 25])
def test_equal_points_give_zeros(size):
    result, spectrum = hj.embed(np.zeros((size, size)), geometry="auto"), hj.schoenberg([[0]])
    for zero in (result.points, result.curvature, result.stress, spectrum.defect, spectrum.rank):
        assert_array_equal(zero, 0)


def test_dimensions_above_the_rank_are_zero():
    points = hj.embed(square_costs(0.5**0.5), 6).points
    assert points.shape == (4, 6)
    assert_array_equal(points[:, 2:], 0)


def test_eurodist(data, x64):
    distances, names = hj.load_distances(data / "distances/eurodist.csv")
    spectrum = hj.schoenberg(distances)
    assert_allclose(spectrum.eigenvalues[:2], [19538377.09, 11856555.33], 1e-9)
    assert_allclose(spectrum.defect, 0.117614, atol=1e-6)
    path = data / "distances/eurodist_cmdscale_published.csv"
    published = np.loadtxt(path, delimiter=",", skiprows=1, usecols=(1, 2))
    points = hj.embed(distances).points
    assert_allclose(points * np.sign(points[0] * published[0]), published, atol=1e-4)
    assert names[10] == "Hook of Holland"


@pytest.mark.parametrize("size", [2, 4, 6, 25])
def test_batches_of_spectra_match_lapack(size):
    rng = np.random.default_rng(size)
    points = rng.normal(size=(300, size, 2))
    flat = np.linalg.norm(points[:, None] - points[:, :, None], axis=-1)
    bent = flat ** rng.uniform(0.001, 3, (300, 1, 1))
    distances = np.concatenate([flat, bent])
    found = jax.jit(jax.vmap(hj.schoenberg))(distances)
    centre = np.eye(size) - 1 / size
    expected = np.linalg.eigvalsh(-centre @ distances**2 @ centre / 2)[:, ::-1]
    assert np.all(abs(found.eigenvalues - expected).max(1) <= found.threshold)
    assert np.all(found.is_euclidean[:300])
    assert np.all(found.rank[:300] <= 2)
