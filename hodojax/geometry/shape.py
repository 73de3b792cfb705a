"""The shape of any matrix of costs, however asymmetric or incomplete."""

import dataclasses
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int

from hodojax._runtime.arrays import fixed_sample, float_dtype, to_device
from hodojax.geometry.distances import (
    Asymmetry,
    Normalised,
    TriangleViolations,
    checked_asymmetry,
    checked_triangle_violations,
    largest_component,
    normalised,
)
from hodojax.geometry.embedding import Embedding, embed, embedding_of
from hodojax.geometry.landmarks import embed_landmarks
from hodojax.geometry.spectrum import Spectrum, spectrum_in_units, unit_spectrum
from hodojax.model.mdp import MDP

MOST_POINTS = 4096
"""The spectrum and the triangle test take cubic time, so larger matrices are sampled."""

_MOST_LANDMARKS = 256
_RIM = 0.9
"""A Poincaré disc with half its points beyond this radius shows little but its rim."""

Square = Float[np.ndarray, "states states"]
Points = Float[np.ndarray, "points dim"]


class Distances(NamedTuple):
    """What jobs measure and pictures show. Row g of `matrix` and `policy` is for `goals[g]`."""

    noun: str
    matrix: Float[np.ndarray, "goals states"]
    goals: Int[np.ndarray, "goals"]
    policy: Int[np.ndarray, "goals states"] | None = None
    mdp: MDP | None = None
    names: Sequence[str] | None = None
    chance: Float[np.ndarray, "goals states"] | None = None
    exact: Float[np.ndarray, "goals states"] | None = None  # What `matrix` is an estimate of.
    others: Sequence[tuple[str, Float[np.ndarray, "goals states"]]] = ()  # Kinds, by their nouns.


@dataclasses.dataclass(frozen=True)
class Shape:
    """What was measured, and on which states.

    Attributes:
        sampled: the states on which asymmetry and triangles were measured.
        core: the largest set of those that all reach each other. The spectrum and the curvature are
            of their round-trip means.
        embedded: the states that have a point: the core, and any that were placed from it.
        one_way: those of them that reach the core or are reached from it, but not both.
        drawn: the embedding, or the flat fit if the embedding would make no readable picture.
        axes: the embedded states by classical scaling, in units of the largest cost.
    """

    sampled: Int[np.ndarray, "sampled"]
    core: Int[np.ndarray, "core"]
    embedded: Int[np.ndarray, "points"]
    one_way: Int[np.ndarray, "some"]
    asymmetry: Asymmetry
    triangles: TriangleViolations
    spectrum: Spectrum
    embedding: Embedding
    drawn: Embedding
    axes: Float[np.ndarray, "points 3"]

    @property
    def has_heights(self) -> bool:
        """Whether there is an asymmetry for heights to explain."""
        found = self.embedding
        return found.height is not None and bool(found.height_share != 1 or found.height.any())


def measure_shape(
    cost: Float[np.ndarray, "goals states"],
    goals: Int[np.ndarray, "goals"] | None = None,
    *,
    dim: int = 2,
    rtol: float = 0.0,
    directed: bool = False,
    place_all: bool = False,
    announce: Callable[[str], None] = lambda stage: None,
) -> Shape:
    """The geometry of costs among their `goals`, given their relative error `rtol`.

    With `directed`, asymmetric costs get heights. With `place_all`, a point goes to every state
    with a finite cost to or from the core. The result holds NumPy's arrays, which compile nothing.
    """
    rows = fixed_sample(len(cost), MOST_POINTS)
    goals = np.arange(len(cost)) if goals is None else goals
    sampled = goals[rows]
    matrix = cost if np.array_equal(sampled, range(cost.shape[1])) else cost[np.ix_(rows, sampled)]
    kept = np.arange(len(matrix)) if np.isfinite(matrix).all() else largest_component(matrix)
    core, chosen = sampled[kept], rows[kept][fixed_sample(len(kept), _MOST_LANDMARKS)]
    embedded, one_way, near = _from_landmarks(cost, goals, chosen)
    if not (placing := place_all and len(core) < len(embedded) and len(chosen) > dim):
        near, embedded, one_way = near[:, np.searchsorted(embedded, core)], core, core[:0]
    landmarks = np.searchsorted(embedded, goals[chosen])

    announce("Measuring asymmetry and triangles")
    held, zero = to_device(matrix, float_dtype(matrix)), np.zeros((), float_dtype(matrix))
    lopsided = Asymmetry(zero, zero, np.zeros(2, int), zero)  # type: ignore[arg-type]
    if not np.array_equal(matrix, matrix.T):
        lopsided = jax.device_get(checked_asymmetry(held, np.True_))
    # Nothing waits from here to the end, so the device works while the embedding compiles.
    triangles = checked_triangle_violations(held, np.True_, min(3 * rtol + 1e-6, 1))
    among = matrix if len(kept) == len(matrix) else matrix[np.ix_(kept, kept)]
    directed = directed and float(lopsided.largest) > 3 * rtol + 1e-6
    unit, costs = _unit_means(among), to_device(among, held.dtype) if directed else None
    announce("Taking the spectrum and fitting the curvature")
    spectrum = unit_spectrum(unit, min(rtol, 1.0))
    if placing:
        if not directed:  # Rounding alone must not make heights.
            near[:, landmarks] = (near[:, landmarks] + near[:, landmarks].T) / 2
        place = partial(embed_landmarks, near, landmarks, dim, throw=False)
        embedding = jax.device_get(place(geometry="auto"))
        drawn = embedding if _is_readable(embedding) else jax.device_get(place())
    else:
        embedding, _, _, flat = jax.device_get(embedding_of(unit, dim, "auto", True, costs))
        drawn = embedding if _is_readable(embedding) else _flattened(embedding, flat)
    triangles, spectrum = jax.device_get((triangles, spectrum_in_units(spectrum, unit.scale)))
    measures = lopsided, triangles, spectrum
    axes = _principal_axes(near, landmarks)
    return Shape(sampled, core, embedded, one_way, *measures, embedding, drawn, axes)


def _unit_means(cost: Square) -> Normalised:
    """`normalised`, which takes longer to compile than this takes to run."""
    mean = cost / 2
    mean += mean.T
    largest, dtype = mean.max(), float_dtype(cost)
    if cost.diagonal().any() or not (cost.min() >= 0 and 1e-30 < largest < 1e30):
        return normalised(cost, True)
    mean /= largest
    return Normalised(to_device(mean, dtype), to_device(largest, dtype), to_device(np.True_, bool))


def _from_landmarks(
    cost: Float[np.ndarray, "goals states"], goals: np.ndarray, rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray, Float[np.ndarray, "rows points"]]:
    """The states that the goals of `rows` can place, those known to be one way, and their costs.

    A trap has no cost back. It gets the one that its cost of arriving implies, if it lies as high
    as the landmark from which arriving is cheapest.
    """
    there, back = cost[rows], cost[:, goals[rows]]
    arrives, reached = np.isfinite(there).all(0), np.isfinite(back).all(1)
    traps = reached & ~arrives[goals]
    height = (back[rows] - back[rows].T).mean(1) / 2
    climb = height[:, None] - height[back[traps].argmin(1)]
    there[:, goals[traps]] = np.maximum(back[traps].T + 2 * climb, 0)
    states = np.flatnonzero(np.isfinite(there).all(0))
    return states, goals[arrives[goals] != reached], there[:, states]


def _is_readable(embedding: Embedding) -> bool:
    steepness = max(-float(embedding.curvature), 0) ** 0.5
    radius = np.tanh(steepness * np.median(np.linalg.norm(embedding.points, axis=1)) / 2)
    return not steepness or (bool(embedding.converged) and radius < _RIM)


def _flattened(found: Embedding, points: Points) -> Embedding:
    """Enough of the flat fit to draw it."""
    flat = {"curvature": 0 * found.curvature, "stress": found.stresses["euclidean"]}
    return dataclasses.replace(found, points=points, **flat)  # type: ignore[arg-type]


def embed_alike(exact: Square, learned: Square) -> tuple[np.ndarray, tuple[Points, Points]]:
    """States that are finite in both matrices, and two flat maps of them, turned to match."""
    states = largest_component(exact)
    states = states[fixed_sample(len(states), MOST_POINTS)]
    unknown = ~np.isfinite(learned[np.ix_(states, states)])
    unknown |= unknown.T
    while unknown.any():
        kept = np.argsort(unknown.sum(1), kind="stable")[: -max(len(states) // 20, 1)]
        states, unknown = states[np.sort(kept)], unknown[np.ix_(np.sort(kept), np.sort(kept))]
    matrices = (np.asarray(m, float)[np.ix_(states, states)] for m in (exact, learned))
    true, found = (np.asarray(embed((m + m.T) / 2, throw=False).points) for m in matrices)
    return states, (true, turned_to(found, true))


def _principal_axes(near: Float[np.ndarray, "landmarks points"], landmarks: np.ndarray) -> Points:
    """Three axes of landmark scaling (de Silva and Tenenbaum, 2004)."""
    near = near / (near.max() or 1)
    near[:, landmarks] = (near[:, landmarks] + near[:, landmarks].T) / 2
    products = near**2 / -2
    products -= products[:, landmarks].mean(1, keepdims=True)
    products -= products.mean(0)
    values, vectors = np.linalg.eigh(products[:, landmarks].astype(float))
    axes = [k for k in np.argsort(-values)[:3] if values[k] > 1e-5]
    points = products.T @ (vectors[:, axes] / values[axes] ** 0.5).astype(near.dtype)
    return np.pad(points, [(0, 0), (0, 3 - len(axes))])


def turned_to(points: Points, target: Points) -> Points:
    """Centred points, rotated or reflected to lie nearest to `target`."""
    from scipy.linalg import orthogonal_procrustes  # It is slow to load.

    return points @ orthogonal_procrustes(points, target, check_finite=False)[0]
