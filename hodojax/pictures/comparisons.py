"""Figures that set something learned beside the truth."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from hodojax.pictures.figures import panels
from hodojax.pictures.plots import BLUE, dot_size


def learning_figure(title: str, steps: Any, errors: Any, points: Any, colours: Any) -> Figure:
    """The learning curve, and the true and learned `points` in the same colours."""
    figure, (curve, *maps) = panels(title, 3)
    curve.plot(steps, np.maximum(100 * np.asarray(errors), 1e-5), ".-", color=BLUE)
    curve.set(xscale="log", yscale="log", xlabel="transitions", ylabel="mean relative error (%)")
    curve.set_title("Against the exact costs")
    curve.grid(alpha=0.3)
    maps[1].sharex(maps[0])
    maps[1].sharey(maps[0])
    for ax, some, name in zip(maps, points, ("True", "Learned"), strict=True):
        ax.scatter(*some.T, c=colours, s=dot_size(len(some)), linewidths=0)
        ax.set(title=f"{name} geometry", aspect="equal")
        ax.margins(0.1)
    return figure
