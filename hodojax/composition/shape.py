"""The shape of any matrix of costs, however asymmetric or incomplete."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from hodojax.core.arrays import fixed_sample
from hodojax.geometry.distances import (
    Asymmetry,
    TriangleViolations,
    asymmetry,
    largest_component,
    triangle_violations,
)
from hodojax.geometry.embedding import Embedding, embed
from hodojax.geometry.spectrum import Spectrum, schoenberg

MOST_POINTS = 4096
"""The spectrum and the triangle test take cubic time, so larger matrices are sampled."""


@dataclasses.dataclass(frozen=True)
class Shape:
    """What was measured, and on which states.

    Attributes:
        sampled: the states on which asymmetry and triangles were measured.
        embedded: the largest set of those that all reach each other; the spectrum and the
            embedding are of their round-trip means.
    """

    sampled: np.ndarray
    embedded: np.ndarray
    asymmetry: Asymmetry
    triangles: TriangleViolations
    spectrum: Spectrum
    embedding: Embedding


def measure_shape(
    cost: Any,
    goals: np.ndarray | None = None,
    *,
    dim: int = 2,
    rtol: float = 0.0,
    announce: Callable[[str], Any] = lambda stage: None,
) -> Shape:
    """The geometry of costs [G, S] among their `goals`, given their relative error `rtol`."""
    rows = fixed_sample(len(cost), MOST_POINTS)
    sampled = rows if goals is None else goals[rows]
    matrix = np.asarray(cost)[np.ix_(rows, sampled)]
    announce("Measuring asymmetry and triangles")
    lopsided = asymmetry(matrix)
    triangles = jax.block_until_ready(triangle_violations(matrix, rtol=min(3 * rtol + 1e-6, 1)))
    kept = largest_component(matrix)
    matrix = matrix if len(kept) == len(matrix) else matrix[np.ix_(kept, kept)]
    announce("Taking the spectrum")
    spectrum = jax.block_until_ready(schoenberg(matrix, symmetrize=True, rtol=min(rtol, 1)))
    announce("Fitting the curvature")
    embedding = embed(matrix, dim, geometry="auto", symmetrize=True, throw=False)
    jax.block_until_ready(embedding)
    return Shape(sampled, sampled[kept], lopsided, triangles, spectrum, embedding)
