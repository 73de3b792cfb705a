"""A report's lines about a shape agree with its interval, and with each other."""

import numpy as np
import pytest
from numpy.random import default_rng

from hodojax.geometry.shape import measure_shape
from hodojax.jobs.verdict import shape_lines
from tests.geometry.samples import hyperbolic, noisy, plane, sphere, tree

SIZE = 6  # One size, so that one program is compiled.
SWIRL = np.roll(np.eye(SIZE), 1, 0) - np.roll(np.eye(SIZE), -1, 0)


def report(cost):
    shape = measure_shape(cost, directed=True, place_all=True)
    return dict(shape_lines(shape, len(cost), None, has_dim=True))


def swirled(distances, share=0.05):
    return distances + share * distances[SWIRL != 0].min() * SWIRL


@pytest.mark.parametrize(
    ("make", "share", "said"),
    [
        (plane, 0.02, ["no evidence of curvature", "holds 0"]),
        (sphere, 0.001, ["spherical space fits best", "excludes 0"]),
        (hyperbolic, 0.001, ["hyperbolic space fits best", "excludes 0"]),
        (tree, 0, ["no finite curvature"]),
    ],
)
def test_each_verdict_has_its_words(make, share, said):
    rng = default_rng(0)
    text = report(swirled(noisy(make(SIZE, rng), share, rng)))["Curvature"]
    assert all(words in text for words in said)
    assert "fits well" not in text


def test_a_trap_that_fits_badly_is_not_held_against_the_rest():
    cost = np.full((SIZE + 1, SIZE + 1), np.inf)
    cost[:SIZE, :SIZE] = swirled(plane(SIZE, default_rng(0)))
    cost[SIZE] = [*[0.01] * SIZE, 0]  # One short step from everywhere.
    lines = report(cost)
    assert "a poor fit" in lines["Placed"]
    assert lines["Euclidean"] == "Yes: they fit in flat space of 2 dimensions."
    assert "No space" not in lines["Curvature"]


def test_more_dimensions_are_advised_only_if_the_round_trip_means_fit_badly():
    turn = np.exp(2j * np.pi * np.arange(SIZE) / SIZE)
    lines = report(swirled(abs(turn[:, None] - turn), 0.9))
    assert lines["Euclidean"] == "Yes: they fit in flat space of 2 dimensions."
    assert lines["Curvature"].endswith("Circulation, which no space holds, adds the rest.")
    broken = np.where(SWIRL != 0, 3.0, 1 - np.eye(SIZE))  # Far longer than the detours.
    assert "--dim" in report(swirled(broken, 0.9))["Curvature"]
