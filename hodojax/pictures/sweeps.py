"""The figures of the `sweep` command."""

from itertools import combinations

import numpy as np
import xarray
from matplotlib.figure import Figure
from matplotlib.gridspec import SubplotSpec

from hodojax.pictures.figures import panels
from hodojax.pictures.plots import BLUE, GREY, RED
from hodojax.pictures.view import turned_to

_MOST_DRAWN = 2000
_FLAT = 0.5**0.5
_TETRAHEDRON = np.array([[-1, -1, 1], [1, -1, -1], [-1, 1, -1], [1, 1, 1]])


def square_figure(data: xarray.Dataset) -> Figure:
    """Curvature, radius and spectrum against p, above the square's turn into a tetrahedron."""
    data = _thinned(data, "p")
    euclidean = data.sel(p=slice(_FLAT, None))
    figure, axes = panels("The square as p varies", 3, 2 if euclidean.p.size else 1)
    for ax, name in zip(axes, ("curvature", "radius"), strict=False):
        for sign, label, colour in ((1, "sphere", BLUE), (-1, "hyperbolic plane", RED)):
            ax.plot(data.p, data[name].where(sign * data.curvature > 0), color=colour, label=label)
        ax.legend(frameon=False, loc="lower left" if name == "curvature" else "upper left")
    axes[0].set(title="Curvature in two dimensions", ylabel="K", ylim=(-12, 3))
    axes[1].set(title="Radius of curvature", ylabel="1 / √|K|", ylim=(0, 4))
    axes[2].plot(data.p, data.eigenvalues, color=BLUE)
    axes[2].plot(data.p, data.eigenvalues.where(data.eigenvalues < -1e-9), color=RED)
    axes[2].set(title="Spectrum: Euclidean once none is negative", ylabel="Gram eigenvalue")
    for ax in axes[:3]:
        ax.axhline(0, color="black", linewidth=0.6)
        ax.axvline(_FLAT, color=GREY, linestyle=":")
        ax.set_xlabel("p (dotted: 1/√2)")
    for ax, p in zip(axes[3:], (_FLAT, 0.78, 1), strict=False):
        ax.remove()
        if euclidean.p.size:  # In a coarse sweep, the same point is nearest to two of those.
            nearest = euclidean.sel(p=p, method="nearest")
            _draw_corners(figure, ax.get_subplotspec(), nearest)
            euclidean = euclidean.isel(p=euclidean.p > nearest.p)
    return figure


def slip_figure(title: str, data: xarray.Dataset) -> Figure:
    """Costs, curvature and misfit against slip."""
    data = _thinned(data, "slip")
    figure, axes = panels(title, 3)
    groups = {
        "Expected cost": ("largest_cost", "mean_cost"),
        "Best curvature in two dimensions": ("curvature",),
        "Misfit": ("stress", "defect", "asymmetry"),
    }
    for ax, (heading, names) in zip(axes, groups.items(), strict=True):
        for name, colour in zip(names, (BLUE, RED, GREY), strict=False):
            ax.plot(data.slip, data[name], ".-", color=colour, label=name.replace("_", " "))
        ax.axhline(0, color="black", linewidth=0.6)
        ax.set(title=heading, xlabel="slip")
        ax.legend(frameon=False)
    return figure


def _thinned(data: xarray.Dataset, axis: str) -> xarray.Dataset:
    count = data.sizes[axis]
    return data.isel({axis: np.linspace(0, count - 1, min(count, _MOST_DRAWN), dtype=int)}).load()


def _draw_corners(figure: Figure, place: SubplotSpec | None, point: xarray.Dataset) -> None:
    # Equal eigenvalues leave the orientation open, so turn each shape to face the same way.
    corners = turned_to(point.points.values, _TETRAHEDRON)
    ax = figure.add_subplot(place, projection="3d")
    for i, j in combinations(range(4), 2):
        colour, style = (RED, "--") if i + j == 3 else (BLUE, "o-")
        ax.plot(*corners[[i, j]].T, style, color=colour)
    ax.set(xlim=(-0.5, 0.5), ylim=(-0.5, 0.5), zlim=(-0.5, 0.5), xticks=[], yticks=[], zticks=[])
    ax.set_box_aspect((1, 1, 1))
    ax.view_init(22, -68)
    ax.set_title(f"p = {float(point.p):.3g}: diagonals of {float(point.far_cost):.3g}")
