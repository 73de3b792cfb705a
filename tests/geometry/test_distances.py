"""What geometry accepts and refuses, and the measures of a matrix that is no metric."""

import chex
import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import pdist, squareform

import hodojax as hj
from hodojax.geometry.distances import checked_distances
from tests.references import square_costs

MEASURES = [hj.embed, hj.schoenberg, hj.asymmetry, hj.triangle_violations]


@pytest.mark.parametrize(
    ("method", "name", "value"),
    [
        (hj.embed, "symmetrize", "max"),
        (hj.embed, "symmetrize", np.ones(2)),
        (hj.embed, "throw", "no"),
        (hj.embed, "dim", 2.5),
        (hj.embed, "geometry", "flat"),
        (hj.embed, "geometry", np.ones(2)),
        (hj.schoenberg, "symmetrize", "max"),
        (hj.schoenberg, "rtol", "tight"),
        (hj.triangle_violations, "rtol", -1),
    ],
)
def test_a_bad_option_is_named(method, name, value):
    with pytest.raises(ValueError, match=name):
        method(square_costs(0.9), **{name: value})


def test_flags_may_be_numbers_or_traced():
    costs = square_costs(0.9) + np.triu(square_costs(0.9))
    expected = hj.schoenberg(1.5 * square_costs(0.9)).eigenvalues
    for flag in (1, np.True_):
        assert_allclose(hj.schoenberg(costs, symmetrize=flag).eigenvalues, expected, atol=1e-6)
    traced = jax.jit(lambda flag: hj.schoenberg(costs, symmetrize=flag).eigenvalues)
    assert_allclose(traced(True), expected, atol=1e-6)
    assert np.isnan(traced(False)).all()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_rounding_below_zero_counts_as_zero(dtype):
    for seed in range(6):
        rows = np.random.default_rng(seed).normal(size=(3, 50)).astype(dtype)[[0, 1, 2, 0]]
        rows /= np.linalg.norm(rows, axis=1, keepdims=True)
        distances = 1 - rows @ rows.T
        distances[[0, 0, 3], [0, 3, 0]] = -np.finfo(dtype).eps * (1 + seed)
        for method in [*MEASURES, hj.largest_component]:
            chex.assert_trees_all_close(method(distances), method(distances.clip(0)), atol=1e-6)


@pytest.mark.parametrize("method", [*MEASURES, hj.largest_component, checked_distances])
@pytest.mark.parametrize(
    ("dtype", "index", "value"),
    [
        (np.float32, (0, 2), -1e-4),
        (float, (0, 2), -1e-5),
        (float, (2, 2), -0.01),
        (int, (0, 2), -1),
    ],
)
def test_truly_negative_distances_are_refused_at_any_scale(method, dtype, index, value):
    costs = (square_costs(0.5) * (10**8 if dtype is int else 1)).astype(dtype)
    costs[index] = costs[index[::-1]] = value
    for scale in (1,) if dtype is int else (1e-12, 1, 1e12):
        with pytest.raises(ValueError, match="0 or more"):
            method(costs * scale)


def test_the_check_for_files_forgives_float32_and_names_the_points():
    costs = square_costs(0.9)
    costs[0, 1], costs[0, 2] = -3e-7, np.inf
    assert_array_equal(checked_distances(costs), costs.clip(0))
    assert hj.asymmetry(costs).largest == 2
    for index, value, message in [
        ((1, 2), -1, "from 'b' to 'c' is -1;"),  # A mark for a gap, however large the rest are.
        ((1, 2), np.nan, "from 'b' to 'c' is missing"),
        ((3, 3), 1e5, "from 'd' to itself is 100000"),
    ]:
        costs = 1e7 * square_costs(0.9)
        costs[index] = value
        with pytest.raises(ValueError, match=message):
            checked_distances(costs, "abcd")


def test_an_infinite_cost_excuses_no_negative_one():
    costs = square_costs(0.9)
    costs[0, 1], costs[2, 3] = np.inf, -1
    with pytest.raises(ValueError, match="0 or more"):
        hj.asymmetry(costs)
    assert np.isnan(jax.jit(hj.asymmetry)(costs).mean)


def test_condensed_vectors():
    condensed = pdist(np.random.default_rng(0).normal(size=(4, 3))) ** 2
    assert_array_equal(hj.largest_component(condensed), np.arange(4))
    for method in MEASURES:
        expected = method(squareform(condensed))
        chex.assert_trees_all_equal(method(condensed), expected)
        chex.assert_trees_all_close(jax.jit(method)(condensed), expected, atol=1e-5)
        with pytest.raises(ValueError, match=r"length 5.*3 for 3 points and 6 for 4"):
            method(condensed[:5])


@pytest.mark.parametrize("distances", [[], 1.0, np.ones((2, 3)), np.ones((2, 2, 2)), "far"])
def test_other_shapes_are_refused(distances):
    with pytest.raises(ValueError, match="distances must"):
        hj.embed(distances)


@pytest.mark.parametrize("triangle", [np.triu, np.tril])
def test_a_padded_triangle_is_not_halved_silently(triangle):
    padded = triangle(square_costs(0.9))
    for method in (hj.embed, hj.schoenberg):
        with pytest.raises(ValueError, match=r"padded with zeros.*D \+ D.T"):
            method(padded)
        with pytest.warns(UserWarning, match=r"padded with zeros.*D \+ D.T"):
            found = method(padded, symmetrize=True)
        chex.assert_trees_all_close(found, method(square_costs(0.9) / 2))


def test_asymmetry_is_forgiven_only_at_the_level_of_rounding():
    costs = square_costs(0.9)
    costs[1, 3] += 1e-7
    assert hj.schoenberg(costs).is_euclidean
    costs[1, 3] = 1.2
    with pytest.raises(ValueError, match=r"\[1, 3\] is 1.2.*symmetrize=True"):
        hj.embed(costs)
    assert_allclose(hj.embed(costs, 3, symmetrize=True).distances[3, 1], 1.1, 1e-5)
    assert np.isnan(jax.jit(hj.schoenberg)(costs).defect)


@pytest.mark.parametrize(
    ("index", "value", "message"),
    [
        ((0, 2), np.inf, r"\[0, 2\] is inf.*largest_component"),
        ((0, 2), np.nan, r"\[0, 2\] is nan"),
        ((0, 2), -1, "0 or more"),
        ((2, 2), 1, "diagonal"),
    ],
)
def test_bad_distances(index, value, message):
    costs = square_costs(0.9)
    costs[index] = value
    for method in (hj.embed, hj.schoenberg):
        with pytest.raises(ValueError, match=message):
            method(costs)


def test_asymmetry_and_components():
    costs = [[0, 1, 2, np.inf], [3, 0, 1, np.inf], [2, 1, 0, np.inf], [1, 1, 1, 0]]
    found = hj.asymmetry(costs)
    assert_allclose([found.largest, found.mean, found.one_way], [1, 1 / 3, 1 / 2], 1e-6)
    assert sorted(found.pair) == [0, 1]
    assert_array_equal(hj.largest_component(costs), [0, 1, 2])


@given(seed=st.integers(0, 2**32))
def test_triangle_violations_match_a_plain_search(seed):
    costs = np.random.default_rng(seed).integers(3, 10, (19, 19)) * (1 - np.eye(19))
    detour = (costs[:, :, None] + costs).min(1)
    found = hj.triangle_violations(costs)
    assert_allclose(found.fraction, (detour < costs).sum() / (19 * 18), 1e-6)
    i, k, j = found.triple
    assert_allclose(found.largest, np.max(1 - detour[costs > 0] / costs[costs > 0]), 1e-6)
    assert_allclose(found.largest, 1 - (costs[i, k] + costs[k, j]) / costs[i, j], 1e-6)
