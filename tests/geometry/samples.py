"""Distances whose geometry is known, from closed forms."""

import numpy as np
from scipy.sparse.csgraph import shortest_path
from scipy.spatial.distance import cdist


def plane(count, rng, dim=2):
    points = rng.random((count, dim))
    return cdist(points, points)


def sphere(count, rng, radius=np.pi):
    """Points spread evenly over a cap of this radius, at K = 1."""
    z, turn = rng.uniform(np.cos(radius), 1, count), rng.uniform(0, 2 * np.pi, count)
    points = np.column_stack(
        [np.sqrt(1 - z * z) * np.cos(turn), np.sqrt(1 - z * z) * np.sin(turn), z]
    )
    return 2 * np.arcsin(np.minimum(cdist(points, points) / 2, 1))


def hyperbolic(count, rng, radius=2.0):
    """Points spread evenly over a disc of this radius, at K = −1."""
    r, turn = np.arccosh(rng.uniform(1, np.cosh(radius), count)), rng.uniform(0, 2 * np.pi, count)
    across = np.outer(np.sinh(r), np.sinh(r)) * np.sin((turn[:, None] - turn) / 2) ** 2
    return 2 * np.arcsinh(np.sqrt(np.sinh((r[:, None] - r) / 2) ** 2 + across))


def tree(count, rng):
    """A random tree whose first point has three branches."""
    edges = np.zeros((count, count))
    for child in range(1, count):
        edges[child, rng.integers(child) if child > 3 else 0] = rng.uniform(0.5, 2)
    return shortest_path(edges, directed=False)


def noisy(distances, share, rng):
    errors = np.triu(rng.normal(size=distances.shape), 1)
    return distances * (1 + share * (errors + errors.T))


def shuffled(distances, rng):
    order = rng.permutation(len(distances))
    return distances[np.ix_(order, order)]


def geodesics(points, curvature):
    """Between points in normal coordinates, by the law of cosines."""
    kappa = np.sqrt(complex(curvature))
    angle = kappa * np.linalg.norm(points, axis=1)
    cosine = np.outer(np.cos(angle), np.cos(angle))
    cosine += np.outer(np.sin(angle), np.sin(angle)) * (1 - cdist(points, points, "cosine"))
    return abs(np.arccos(cosine) / kappa) * (1 - np.eye(len(points)))


def stress(realised, given):
    return np.linalg.norm(realised - given) / np.linalg.norm(given)


SPACES = {0: plane, 1: sphere, -1: hyperbolic}
