"""Classical scaling, beside scikit-learn."""

from pathlib import Path

import jax
import numpy as np
from sklearn.manifold import ClassicalMDS

import hodojax as hj
from benchmarks import harness
from benchmarks.maps import maze


def run(maps: Path | None) -> None:
    mdp, name = maze("room-64-64-8", maps, 0.2)
    cost = np.asarray(hj.hitting_costs(mdp, tol=1e-4).cost)
    matrix = (cost + cost.T) / 2
    on_device = jax.device_put(matrix)
    harness.heading(f"A Euclidean embedding in three dimensions: {name}")
    own = harness.timed(lambda: hj.embed(on_device, 3))
    harness.show_own(own, "with the realised distances and their stress")
    peer = harness.timed(lambda: ClassicalMDS(3, metric="precomputed").fit_transform(matrix), 1)
    points = np.asarray(own.result.points)
    points = points * np.sign(np.sum(points * peer.result, 0))
    error = abs(points - peer.result).max() / abs(peer.result).max()
    note = harness.require_agreement(error, 1e-4, "scikit-learn")
    harness.show_peer("scikit-learn ClassicalMDS", peer, own, note)
