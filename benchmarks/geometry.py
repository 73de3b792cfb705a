"""Embeddings beside scikit-learn, and how often the curvature's verdict is right."""

import itertools
from functools import partial
from pathlib import Path

import jax
import numpy as np
from scipy.sparse.linalg import eigsh
from scipy.spatial.distance import cdist
from sklearn.manifold import MDS, ClassicalMDS

import hodojax as hj
from benchmarks import harness
from benchmarks.maps import maze
from tests.geometry import samples

_GEOMETRIES = "euclidean", "spherical", "hyperbolic"
_FIRST_SEED = 5000  # Lower seeds helped to choose the rule.


def run(maps: Path | None) -> None:
    mdp, name = maze("room-64-64-8", maps, 0.2)
    cost = np.asarray(hj.hitting_costs(mdp, tol=1e-4).cost)
    matrix = (cost + cost.T) / 2
    classical(matrix, name)
    least_stress(matrix, name)
    automatic(matrix, name)
    small = np.asarray(hj.hitting_costs(hj.envs.rooms(3, 5, slip=0.2)).cost)
    automatic((small + small.T) / 2, f"rooms(3, 5), {len(small)} states")
    landmarks()
    verdicts(40)
    verdicts(8)


def classical(matrix: np.ndarray, name: str) -> None:
    on_device = jax.device_put(matrix)
    harness.heading(f"A Euclidean embedding in three dimensions: {name}")
    own = harness.timed(lambda: hj.embed(on_device, 3))
    harness.show_own(own, "with the realised distances and their stress")
    wide = matrix.astype(float)  # On some CPUs scikit-learn takes nine times as long in float32.
    peers = {
        "SciPy eigsh": lambda: _by_lanczos(matrix),
        "scikit-learn ClassicalMDS": lambda: ClassicalMDS(3, metric="precomputed").fit_transform(
            wide
        ),
    }
    for label, solve in peers.items():
        peer = harness.timed(lambda solve=solve: _with_stress(solve(), matrix), 1)
        points, theirs = np.asarray(own.result.points), peer.result[0]
        points = points * np.sign(np.sum(points * theirs, 0))
        error = abs(points - theirs).max() / abs(theirs).max()
        note = harness.require_agreement(error, 1e-4, label)
        harness.show_peer(label, peer, own, note, threads=None)


def _with_stress(points: np.ndarray, matrix: np.ndarray) -> tuple[np.ndarray, float]:
    """The rest of what `embed` does."""
    gaps = cdist(points, points)
    gaps -= matrix
    return points, np.linalg.norm(gaps) / np.linalg.norm(matrix)


def _by_lanczos(matrix: np.ndarray) -> np.ndarray:
    gram = matrix**2 / -2
    gram -= gram.mean(0, dtype=float)
    gram -= gram.mean(1, keepdims=True)
    values, vectors = eigsh(gram, 3, which="LA", tol=1e-6)
    return (vectors * np.sqrt(values))[:, ::-1]


def least_stress(matrix: np.ndarray, name: str) -> None:
    harness.heading(f"The least flat stress: 2,000 states of {name}")
    states = np.random.default_rng(0).choice(len(matrix), 2000, replace=False)
    matrix = matrix[np.ix_(states, states)]
    own = harness.timed(lambda: hj.embed(matrix, refine=True), 3)
    found = _flat_stress(own.result.points, matrix)
    harness.show_own(own, f"stress {found:.6f}")
    for init in ("classical_mds", "random"):
        model = MDS(2, metric="precomputed", init=init, n_init=1, random_state=0)
        peer = harness.timed(lambda model=model: model.fit_transform(matrix), 0)
        theirs = _flat_stress(peer.result, matrix)
        harness.require_agreement(found / theirs - 1, 1e-6, "The stress")
        note = f"stress {theirs:.6f} after {model.n_iter_} steps"
        harness.show_peer(f"scikit-learn MDS, init={init}", peer, own, note, threads=None)


def automatic(matrix: np.ndarray, name: str) -> None:
    harness.heading(f"The curvature and its interval: {name}")
    own = harness.timed(lambda: hj.embed(matrix, geometry="auto", throw=False), 3)
    low, high = own.result.curvature_interval
    harness.show_own(own, f"K from {low:.3g} to {high:.3g}, stress {own.result.stress:.4f}")


def landmarks() -> None:
    mdp = hj.envs.rooms(40, 8, slip=0.2)
    goals = np.random.default_rng(0).choice(mdp.num_states, 64, replace=False)
    cost = np.asarray(hj.hitting_costs(mdp, goals, tol=1e-3).cost)
    harness.heading(f"All {mdp.num_states:,} states of rooms(40, 8) from 64 goals")
    for geometry in ("euclidean", "auto"):
        own = harness.timed(lambda g=geometry: hj.embed_landmarks(cost, goals, geometry=g), 1)
        among = own.result.stresses[own.result.geometry]
        note = f"{own.result.geometry}, stress {own.result.stress:.4f}, among the goals {among:.4f}"
        harness.show_own(own, note, geometry)


def verdicts(size: int, seeds: int = 100) -> None:
    """The rival takes whichever geometry has the least stress under classical scaling."""
    spaces = {
        "unit square": (0, samples.plane),
        "sphere": (1, samples.sphere),
        "cap of radius 1": (1, partial(samples.sphere, radius=1)),
        "hyperbolic disc of radius 2": (-1, samples.hyperbolic),
    }
    harness.heading(f"Verdicts on {size} points over {seeds} seeds: the right sign of K")
    for (name, (true, make)), share in itertools.product(spaces.items(), (0.05, 0.1)):
        rows = []
        for rng in map(np.random.default_rng, range(_FIRST_SEED, _FIRST_SEED + seeds)):
            given = samples.noisy(make(size, rng), share, rng)
            fit = hj.embed(given, geometry="auto", throw=False)
            rivals = (hj.embed(given, geometry=g, throw=False) for g in _GEOMETRIES)
            rival = min(rivals, key=lambda other: other.stress)
            rows.append([fit.curvature, *fit.curvature_interval, rival.curvature])
        found, low, high, plain = np.array(rows).T
        note = (
            f"the rival {np.mean(np.sign(plain) == true):.1%}; the interval holds K in "
            f"{np.mean((low <= true) & (true <= high)):.1%}, ±{np.median(high - low) / 2:.2g}"
        )
        harness.show(f"{name}, {share:.0%}", f"{np.mean(np.sign(found) == true):.1%}", note)


def _flat_stress(points: np.ndarray, matrix: np.ndarray) -> float:
    return samples.stress(cdist(points, points), matrix)
