"""The explorer: one self-contained HTML page of distances, their map and their geometry."""

import base64
import json
import zlib
from collections.abc import Callable, Sequence
from functools import partial
from importlib.resources import files
from string import Template

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_hex
from plotly.offline import get_plotlyjs

from hodojax._runtime.arrays import fixed_sample
from hodojax._runtime.words import Line
from hodojax.geometry.shape import Shape
from hodojax.model.mdp import rows_of
from hodojax.pictures.figures import drawn_title, heights_title, spectrum_title
from hodojax.pictures.headings import headings
from hodojax.pictures.plots import cell_side, drawn_points, spectrum_bars
from hodojax.pictures.view import Distances, drawn, principal_axes

_SCRIPTS = "values", "map", "embedding", "page"
_MOST_BYTES = 19_000_000
_LEVELS = 65_533, 4093, 1021, 253
_LEAST_GOALS, _BLOCK = 8, 2**20
_MOST_TURNED = 50_000  # More points get one view, which leaves room for goals.


def explorer_page(title: str, verdict: Sequence[Line], shown: Distances, shape: Shape) -> str:
    """The page. To stay under 20 MB it rounds the values, and may sample the goals."""
    labels, heights = spectrum_bars(shape.spectrum)
    data: dict[str, object] = {
        "title": title,
        "verdict": verdict,
        "compared": shown.exact is not None,
        "names": shown.names,
        "embedded": shape.embedded.tolist(),
        "oneWay": shape.one_way.tolist(),
        "heights": _heights(shape),
        "views": _views(shape),
        "spectrum": {"title": spectrum_title(shape.spectrum), "x": labels, "y": heights.tolist()},
        "ramps": {"plain": _ramp("viridis"), "signed": _ramp("RdBu_r")},
        **_layout(shown),
    }
    parts = {part: _source(f"page.{part}") for part in ("html", "css")}
    parts["js"] = "\n".join(_source(f"{script}.js") for script in _SCRIPTS)
    parts["plotly"] = get_plotlyjs()
    room = _MOST_BYTES - sum(map(len, parts.values())) - len(_script_json(data))
    return Template(parts["html"]).substitute(parts, data=_script_json(data | _fitted(shown, room)))


def _source(name: str) -> str:
    return (files(__package__) / "page" / name).read_text("utf-8")


def _ramp(name: str) -> list[str]:
    return [to_hex(colour) for colour in colormaps[name](np.arange(256))]


def _script_json(data: object) -> str:
    return json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")


def _layout(shown: Distances) -> dict[str, object]:
    """A square (x, y, side) for each state. States that share a position share its cell."""
    mdp, count = shown.mdp, shown.matrix.shape[1]
    mapped = mdp is not None and mdp.positions is not None
    positions: np.ndarray = np.transpose(np.divmod(np.arange(count), int(np.ceil(count**0.5))))
    if mdp is not None and mapped:
        positions = np.asarray(mdp.positions)
    places, place, sharing = np.unique(positions, axis=0, return_inverse=True, return_counts=True)
    side = cell_side(places)
    cell = side or 1.0
    if not side and len(places) > 1:
        from scipy.spatial import KDTree  # It is slow to load.

        cell = 0.7 * np.median(KDTree(places).query(places, 2)[0][:, 1])
        cell = min(cell, np.ptp(places, axis=0).max() / 8)
    order, rank = np.argsort(place, kind="stable"), np.empty(count, int)
    rank[order] = np.arange(count) - (sharing.cumsum() - sharing)[place[order]]
    across = np.ceil(sharing[place] ** 0.5)
    corners = (positions - places.min(0)) / cell + np.transpose(np.divmod(rank, across) / across)
    squares = np.column_stack([corners[:, ::-1], 1 / across])
    found = {"squares": squares.round(3).tolist(), "mapped": mapped, "walls": mapped and bool(side)}
    if mdp is not None and mapped and shown.policy is not None and rows_of(mdp).sizes.regular:
        arrows = _packed(headings(mdp, cell), np.arange(count), lambda number: number + 1, "u1")
        found |= {"headings": arrows, "numActions": mdp.num_actions}
    return found


def _heights(shape: Shape) -> dict[str, object] | None:
    if not shape.has_heights:
        return None
    height = np.asarray(shape.embedding.height, float)
    return {"title": heights_title(shape), "values": _rounded(height - height.min())}


def _views(shape: Shape) -> list[dict[str, object]]:
    """The embedding in its own space, the three principal axes, and the landscape of heights."""
    embedding = drawn(shape)
    points = drawn_points(embedding)
    kind = "disc" if embedding.geometry == "hyperbolic" else "flat"
    if embedding.geometry == "spherical" and points.shape[1] == 2:
        points = points * float(embedding.curvature) ** 0.5
        angle = np.linalg.norm(points, axis=1, keepdims=True)
        points, kind = np.hstack([points * np.sinc(angle / np.pi), np.cos(angle)]), "sphere"
    views = [
        (drawn_title(shape, 3), kind, points[:, :3]),
        ("Three principal axes", "flat", principal_axes(shape)),
    ]
    if shape.has_heights:
        plane = np.pad(embedding.points, [(0, 0), (0, 1)])[:, :2]
        views.append((heights_title(shape), "flat", np.c_[plane, shape.embedding.height]))
    if len(points) > _MOST_TURNED:
        del views[1:]
    return [
        {"title": title.replace("\n", ": "), "kind": kind, "axes": [*map(_rounded, points.T)]}
        for title, kind, points in views
    ]


def _rounded(values: np.ndarray) -> list[float]:
    return [float(f"{x:.5g}") for x in np.nan_to_num(values).tolist()]


def _fitted(shown: Distances, room: int) -> dict[str, object]:
    """The finest rounding that fits, or the coarsest for as many goals as fit."""
    count = len(shown.goals)
    trial = fixed_sample(count, 32)
    for levels in _LEVELS:
        fit = int(0.97 * len(trial) * room / len(_script_json(_rows(shown, trial, levels))))
        if fit >= count:
            break
    while True:
        rows = _rows(shown, fixed_sample(count, max(fit, _LEAST_GOALS)), levels)
        if len(_script_json(rows)) <= room or fit <= _LEAST_GOALS:
            return rows
        fit = int(0.9 * min(fit, count))


def _rows(shown: Distances, rows: np.ndarray, levels: int) -> dict[str, object]:
    def chances(exact: np.ndarray) -> np.ndarray:  # Only one of just 0 or 1 is shown as such.
        return np.rint(exact * levels).clip(exact > 0, levels - (exact < 1))

    def field(noun: str, matrix: np.ndarray) -> dict[str, object]:
        steps = _packed(matrix, rows, partial(_steps, levels))
        return {"noun": noun, "largest": [_largest(matrix[i]).item() for i in rows], "steps": steps}

    fields = [(shown.noun, shown.matrix), *shown.others]
    fields += [] if shown.exact is None else [("Exact cost", shown.exact)]
    return {
        "goals": shown.goals[rows].tolist(),
        "levels": levels,
        "fields": [field(*each) for each in fields],
        "policy": None
        if shown.policy is None
        else _packed(shown.policy, rows, lambda number: number + 1),
        "chance": None if shown.chance is None else _packed(shown.chance, rows, chances),
    }


def _largest(rows: np.ndarray) -> np.ndarray:
    return rows.max(-1, where=np.isfinite(rows), initial=0, keepdims=True)


def _steps(levels: int, rows: np.ndarray) -> np.ndarray:
    """Each row as whole shares of its largest value, then the codes for inf and NaN.

    Neighbours have like values, so their differences compress well.
    """
    largest = _largest(rows)
    shares = np.rint(rows / np.where(largest > 0, largest, 1) * levels)
    codes = np.nan_to_num(shares, copy=False, posinf=levels + 1, nan=levels + 2).astype(np.int32)
    steps = np.diff(codes, prepend=np.int32(0))
    steps[steps < 0] += levels + 3
    return steps


def _packed(matrix: np.ndarray, rows: np.ndarray, code: Callable, dtype: str = "<u2") -> list[str]:
    """The byte planes of the rows' codes, lowest first, deflated in blocks and in base 64."""
    planes = [(zlib.compressobj(4), bytearray()) for _ in range(np.dtype(dtype).itemsize)]
    for some in np.array_split(rows, 1 + len(rows) * matrix.shape[1] // _BLOCK):
        block = code(matrix[some]).astype(dtype).reshape(-1, 1).view(np.uint8).T
        for (deflater, done), plane in zip(planes, block, strict=True):
            done += deflater.compress(plane.tobytes())
    return [base64.b64encode(done + deflater.flush()).decode() for deflater, done in planes]
