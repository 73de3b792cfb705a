"""What "auto" finds, how sure it is, and what order and scale must not change."""

import jax
import numpy as np
import pytest
from numpy.random import default_rng
from numpy.testing import assert_allclose
from scipy import stats
from scipy.optimize import least_squares
from scipy.spatial.distance import squareform

import hodojax as hj
from tests.geometry.samples import (
    SPACES,
    geodesics,
    hyperbolic,
    noisy,
    plane,
    shuffled,
    sphere,
    tree,
)
from tests.references import square_costs

SIZE = 25  # One size, so that one program is compiled.


def auto(distances, **options):
    return hj.embed(distances, geometry="auto", **options)


def trials(curvature, share, size=SIZE, seeds=20):
    given = (noisy(SPACES[curvature](size, r), share, r) for r in map(default_rng, range(seeds)))
    fits = (auto(distances, throw=False) for distances in given)
    found, low, high = np.array([(fit.curvature, *fit.curvature_interval) for fit in fits]).T
    assert np.array_equal(found == 0, (low <= 0) & (high >= 0))
    assert np.all((low <= found) & (found <= high))
    return found, low, high


@pytest.mark.parametrize("share", [0.05, 0.1])
def test_a_noisy_plane_is_flat(share):
    found, low, high = trials(0, share)
    assert np.count_nonzero(found) <= 1
    # The middles scatter about the true 0, and by no more than the widths allow for.
    assert 0.15 < np.sqrt(np.mean(((high + low) / (high - low)) ** 2)) < 0.55


@pytest.mark.parametrize("curvature", [1, -1])
def test_noisy_curved_spaces_are_found_within_their_intervals(curvature):
    found, low, high = trials(curvature, 0.08)
    assert np.all(np.sign(found) == curvature)
    assert np.mean((low < curvature) & (curvature < high)) >= 0.9
    assert np.median(high - low) < 0.8


def test_the_interval_holds_for_six_hyperbolic_points():
    found, low, high = trials(-1, 0.1, 6, 100)
    assert np.mean((low < -1) & (high > -1)) >= 0.94
    assert np.mean(found > 0) <= 0.02
    assert np.median(high) < 1  # Not by allowing everything.


def test_the_interval_passes_through_0_without_a_jump():
    """The same points with the same errors, as K rises until there is evidence for it."""
    points = default_rng(0).uniform(-0.5, 0.5, (SIZE, 2))
    curvatures = np.linspace(0.01, 2, 41)
    fits = [auto(noisy(geodesics(points, k), 0.05, default_rng(1))) for k in curvatures]
    found, low = np.array([(fit.curvature, fit.curvature_interval[0]) for fit in fits]).T
    assert low[0] < 0 < low[-1]
    assert_allclose(np.diff(low), np.diff(curvatures), 0.5)
    assert np.array_equal(found > 0, low > 0)


@pytest.mark.parametrize("curvature", SPACES)
def test_the_ends_are_where_scipys_fits_fail_the_test(curvature):
    rng = default_rng(0)
    distances = noisy(SPACES[curvature](SIZE, rng), 0.05, rng)
    fit, pairs, free = auto(distances), 300, 300 - (2 * SIZE - 3) - 1

    def squares(k=None):
        def errors(x):
            return squareform(geodesics(x[1:].reshape(-1, 2), k or x[0]) - distances, checks=False)

        start = np.append(fit.curvature or 0.1, fit.points).astype(float)
        return squareform(least_squares(errors, start).fun ** 2).sum(1)

    best = squares()
    for end in fit.curvature_interval:
        gain = squares(float(end)) - best
        error = np.sqrt(SIZE * gain.var() * pairs / free) / 2
        alone = np.sqrt(gain.sum() / 2 * best.sum() / 2 / free * (pairs / free) ** 0.5)
        assert_allclose(gain.sum() / 2 / max(error, alone), stats.t.isf(0.025, SIZE - 1), 0.01)


def test_errors_that_share_a_point_widen_the_interval():
    """Each point's distances are all too long or all too short, as behind a door in a maze."""
    covered = 0
    for rng in map(default_rng, range(20)):
        bias = 1 + 0.04 * rng.normal(size=SIZE)
        low, high = auto(sphere(SIZE, rng, 1.2) * np.outer(bias, bias)).curvature_interval
        covered += low < 1 < high
    assert covered >= 18


def test_a_noisy_line_is_not_taken_for_an_equator():
    fits = [auto(noisy(plane(SIZE, rng, 1), 0.05, rng)) for rng in map(default_rng, range(20))]
    assert not any(fit.curvature for fit in fits)


def test_an_exact_line_allows_every_sphere_whose_equator_holds_it():
    for rng in map(default_rng, range(10)):
        distances = plane(6, rng, 1)
        assert auto(distances).curvature_interval[1] > (np.pi / distances.max()) ** 2


def test_six_exact_points_on_a_sphere_are_never_taken_for_flat():
    for seed in (13, 66):  # The best of their classical starts descends to flat space.
        assert_allclose(auto(sphere(6, default_rng([77, seed]))).curvature, 1, 1e-3)


def test_an_exact_steep_space_keeps_its_curvature():
    assert_allclose(auto(hyperbolic(SIZE, default_rng(0), 15)).curvature, -1, 1e-3)


@pytest.mark.parametrize("curvature", SPACES)
def test_order_changes_nothing(curvature):
    rng = default_rng(0)
    distances, order = noisy(SPACES[curvature](SIZE, rng), 0.05, rng), rng.permutation(SIZE)
    one, other = auto(distances), auto(distances[np.ix_(order, order)])
    for field in ("curvature", "curvature_interval", "stress"):
        assert_allclose(getattr(other, field), getattr(one, field), 1e-4)
    assert_allclose(other.points, one.points[order], atol=1e-4)


@pytest.mark.parametrize("scale", [1e-20, 1e-3, 1e20])
@pytest.mark.parametrize("curvature", SPACES)
def test_scale_changes_only_the_units(curvature, scale):
    distances = SPACES[curvature](SIZE, default_rng(0))
    found = auto(distances * scale)
    assert found.geometry == ("euclidean", "spherical", "hyperbolic")[curvature]
    assert_allclose(float(found.curvature) * scale**2, curvature, 1e-4)
    assert_allclose(np.asarray(found.distances, float) / scale, distances, atol=1e-4)
    if curvature:
        assert_allclose(abs(found.poincare), abs(auto(distances).poincare), 1e-2, 1e-3)
    values, expected = (hj.schoenberg(distances * s).eigenvalues for s in (scale, 1))
    assert_allclose(np.asarray(values, float) / scale**2, expected, atol=1e-4)


def test_a_result_that_float32_cannot_hold_is_nan_under_jit():
    spectra = jax.vmap(hj.schoenberg)(np.multiply.outer([1e-20, 1, 1e20], square_costs(0.9)))
    assert np.isnan(spectra.defect).tolist() == [True, False, True]


@pytest.mark.parametrize(
    ("size", "geometry"), [(4, "auto"), (6, "auto"), (6, "hyperbolic"), (SIZE, "auto")]
)
def test_a_tree_has_no_finite_curvature_in_any_order(size, geometry):
    for rng in map(default_rng, range(4)):
        distances, found = tree(size, rng), []
        for _ in range(3):
            with pytest.warns(RuntimeWarning, match="No finite"):
                fit = hj.embed(shuffled(distances, rng), geometry=geometry)
            assert not fit.converged
            assert geometry != "auto" or fit.curvature_interval[0] == -np.inf
            found.append(fit.curvature)
        assert_allclose(found, found[0], 1e-5)


def test_nearly_equal_distances_have_no_finite_curvature():
    metric = hj.bisimulation_metric(hj.envs.mirrored_rooms(), 0.9).distance
    with pytest.warns(RuntimeWarning, match="No finite"):
        fit = auto(metric)
    assert not fit.converged
    assert fit.curvature_interval[0] == -np.inf


@pytest.mark.parametrize("geometry", ["auto", "spherical"])
def test_six_points_on_an_equator(geometry):
    even = np.arange(6) * np.pi / 3
    for turn in [even, *(even + rng.uniform(-0.4, 0.4, 6) for rng in map(default_rng, range(30)))]:
        distances = abs(np.angle(np.exp(1j * (turn[:, None] - turn))))
        fit = hj.embed(distances, geometry=geometry)
        assert_allclose(fit.curvature, 1, 1e-3)
        assert_allclose(fit.distances, distances, atol=5e-3)


def test_four_points_are_curved_only_if_they_fit_exactly():
    assert_allclose(auto(square_costs(0.6)).curvature_interval, 2.067678, 1e-5)
    broken = square_costs(0.5) + (square_costs(0.5) == 2)  # Diagonals of 3 across sides of 1.
    fit = auto(broken)
    assert (fit.curvature, *fit.curvature_interval) == (0, -np.inf, np.inf)
    side = (4 + 6 * 2**0.5) / 8  # That of the square of least stress.
    assert_allclose(fit.distances[0], side * np.array([0, 1, 1, 2**0.5]), 1e-4)


def test_batches_match_single_calls():
    rng = default_rng(1)
    batch = np.stack([noisy(make(SIZE, rng), 0.05, rng) for make in (*SPACES.values(), tree)])
    found = jax.jit(jax.vmap(auto))(batch)
    assert found.converged.tolist() == [True, True, True, False]
    assert_allclose(found.curvature, [*(auto(one).curvature for one in batch[:3]), np.nan], 1e-3)
