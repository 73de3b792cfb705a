"""Sweeps of the square over p, beside NumPy and SciPy."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from scipy.optimize import brentq, minimize_scalar

import hodojax as hj
from benchmarks import harness
from hodojax.jobs.workloads import costs_and_spectrum

_POINTS, _FITS = 1_000_000, 100_000
_TOL = 1e-6
_EYE = np.eye(4)
_CENTRING = _EYE - 1 / 4
_SIDES, _ACROSS = (_EYE[np.arange(4)[:, None] ^ flips] for flips in ([1, 2], [3]))
_TO_DISK = "from benchmarks.sweeps import to_disk; to_disk({})"


def curvature(p: Any) -> dict[str, Any]:
    return {"K": hj.embed(hj.hitting_costs(hj.envs.square(p)).cost, geometry="auto").curvature}


def run(maps: Path | None) -> None:
    spectra()
    curvatures()
    scaling()


def spectra() -> None:
    harness.heading(f"Costs and spectrum for {_POINTS:,} values of p")
    p = np.linspace(0, 1, _POINTS)
    own = harness.timed(lambda: hj.sweep(costs_and_spectrum, {"p": p}, progress=False), 3)
    harness.show_own(own)
    peer = harness.timed(lambda: _in_blocks(p), 1)
    error = max(
        abs(own.result[key].values - expected).max()
        for key, expected in zip(("cost", "eigenvalues"), peer.result, strict=True)
    )
    note = harness.require_agreement(error, 1e-4, "NumPy")
    harness.show_peer("NumPy, batched by hand", peer, own, note)


def curvatures() -> None:
    harness.heading(f"Costs and fitted curvature for {_FITS:,} values of p")
    p, stride = np.linspace(0, 0.95, _FITS), 200
    own = harness.timed(lambda: hj.sweep(curvature, {"p": p}, progress=False), 3)
    harness.show_own(own, "with the points, their distances and their stress")
    peer = harness.timed(lambda: np.array([_curvature(_costs(x)) for x in p[::stride]]), 1)
    error = np.max(abs(own.result.K.values[::stride] - peer.result) / (abs(peer.result) + 1))
    note = harness.require_agreement(error, 1e-4, "SciPy")
    note += f", scaled from {_FITS // stride:,} points"
    harness.show_peer("NumPy and SciPy loop", peer.scaled(stride), own, note)


def scaling() -> None:
    harness.heading("Ten times the points, saved to disk, with the peak memory of a new process")
    for count in (_POINTS, 10 * _POINTS):
        own = harness.timed(lambda count=count: to_disk(count), 3)
        peak = harness.peak_memory(_TO_DISK.format(count))
        harness.show(f"{count:,} points", f"{own.seconds:.3f} s", f"{peak / 1e6:,.0f} MB")


def to_disk(count: int) -> None:
    """Sweep `count` values of p as a product of two axes, which themselves take no memory."""
    axes = {"coarse": np.arange(count // 5000) * 5000 / count, "fine": np.arange(5000) / count}
    with tempfile.TemporaryDirectory() as folder:
        hj.sweep(lambda coarse, fine: costs_and_spectrum(coarse + fine), axes, out=folder)


def _costs(p: Any) -> np.ndarray:
    """Value iteration for all goals at once, for one p or an array of them."""
    p = np.asarray(p)[..., None, None, None]
    across = p * _ACROSS + (1 - p) * _EYE[:, None]
    P = np.concatenate([np.broadcast_to(_SIDES, (*across.shape[:-2], 2, 4)), across], -2)
    rows, cost = P.reshape(*P.shape[:-3], 12, 4), np.zeros((*P.shape[:-3], 4, 4))
    while True:
        cost, before = (1 + (rows @ cost).reshape(P.shape).min(-2)) * (1 - _EYE), cost
        if abs(cost - before).max() < _TOL:
            return cost


def _spectrum(p: Any) -> tuple[np.ndarray, np.ndarray]:
    cost = _costs(p)
    return cost, np.linalg.eigvalsh(-_CENTRING @ cost**2 @ _CENTRING / 2)[..., ::-1]


def _in_blocks(p: np.ndarray) -> list[np.ndarray]:
    blocks = map(_spectrum, np.array_split(p, len(p) // 2048))
    return [np.concatenate(parts) for parts in zip(*blocks, strict=True)]


def _curvature(distances: np.ndarray) -> float:
    """hodojax's fit of four points: on each side, find where they fit at all, then flatten them."""
    scale = distances.max()

    def thickness(curvature: float) -> float:
        kappa = max(abs(curvature), 1e-12) ** 0.5
        sine = np.sin if curvature > 0 else np.sinh
        chords = 2 * (sine(kappa * distances / scale / 2) / kappa) ** 2
        reach = chords.mean(1)
        gram = reach[:, None] + reach - reach.mean() - curvature * np.outer(reach, reach)
        gram = gram / (1 - curvature * reach.mean()) - chords
        return np.linalg.eigvalsh(gram / abs(np.trace(gram)) + 1 / 4)[0]

    roots, flat = [], thickness(0)
    for limit in (-(80.0**2), np.pi**2 * (1 - 1e-9)):
        if flat < 0:
            span = sorted((0, limit))
            limit = minimize_scalar(lambda k: min(thickness(k), 0) ** 2, bounds=span).x
        if flat * thickness(limit) < 0:
            roots.append(brentq(thickness, 0, limit, xtol=_TOL))
    return (roots[0] if roots else np.pi**2) / scale**2
