"""`sweep`: the geometry of the square as p varies, or of a maze as slip does."""

from collections.abc import Iterator
from functools import partial

import jax.numpy as jnp
import numpy as np
import pandas  # type: ignore[import-untyped]
from jaxtyping import Array, Int, ScalarLike

import hodojax as hj
from hodojax._runtime.arrays import fixed_sample
from hodojax._runtime.checks import check_count, check_instance, check_scalar, count_or
from hodojax._runtime.progress import stages
from hodojax._runtime.storage import PATH, PathLike
from hodojax._runtime.words import Line, counted
from hodojax.jobs.report import Output, Report, device_name, run_folder
from hodojax.jobs.sources import Source
from hodojax.jobs.verdict import curvature_words
from hodojax.pictures.sweeps import slip_figure, square_figure

_SQUARE_DIMS = {"eigenvalues": ("index",), "points": ("corner", "axis")}


def sweep(
    source: PathLike = "square",
    *,
    start: float = 0.0,
    stop: float | None = None,
    points: int | None = None,
    goals: int = 256,
    out: PathLike | None = None,
    same_function: bool = False,
    progress: bool | None = None,
    **options: object,
) -> Report:
    """Follow the geometry as a parameter varies. `result` is the `xarray.Dataset`.

    Args:
        source: "square", which is swept over p, or a map or a built-in maze, over slip.
        start, stop, points: the values; by default 501 of p up to 1, or 11 of slip up to 0.5.
        goals: a maze is measured among at most this many goals, which all reach each other.
        out: a folder in which to keep the data as it comes, so that the same call resumes.
        same_function: resume it even though its program has changed, as after an upgrade.
    """
    check_instance(source, "source", PATH)
    named = Source.of(source, options)
    is_square = named.key == "square"
    name, last, count = ("p", 1.0, 501) if is_square else ("slip", 0.5, 11)
    stop = last if stop is None else stop
    check_scalar(start, "start (--from)", 0, 1)
    check_scalar(stop, "stop (--to)", 0, 1)
    check_count(goals, "goals")
    values = np.linspace(float(start), float(stop), count_or(points, "points", count))
    if not np.all(np.diff(values) > 0):
        raise ValueError(
            f"The values must rise from start (--from) to stop (--to), which is {last:g} unless "
            f"given; got {start:g} and {stop:g}."
        )
    if name in named.options:
        raise ValueError(f"{name} is what is swept; give start and stop in its place.")
    middle = named.at(**{name: values.mean()})
    try:
        mdp = middle.mdp
    except ValueError as error:
        if "slip does not apply" not in str(error):
            raise
        raise ValueError(f"{source} has no slip to sweep; give a map or a built-in maze.") from None
    folder = run_folder(out, "sweep-{}.zarr", (mdp, values), goals=goals)

    with stages(progress) as announce:
        announce(f"Sweeping {counted(len(values), 'value')} of {name}")
        chosen = np.arange(mdp.num_states) if is_square else _connected_goals(mdp, goals)
    measure = square_profile if is_square else partial(slip_profile, named, chosen)
    sweeping = partial(hj.sweep, out=folder, same_function=same_function, progress=progress)
    data = sweeping(measure, {name: values}, dims=_SQUARE_DIMS if is_square else {})

    table = data[[key for key in data.data_vars if data[key].ndim == 1]].to_dataframe()
    facts = middle.facts | {"parameter": name, "points": len(values)}
    facts["not_converged"] = values[~table.converged.to_numpy()]
    swept = f"{counted(len(values), 'value')} of {name} from {values[0]:g} to {values[-1]:g}"
    scope = "all goals" if len(chosen) == mdp.num_states else counted(len(chosen), "goal")
    lines = [("Swept", f"{named.title}: {swept}, {scope}, on {device_name()}."), middle.pricing]
    lines += _lines(table)
    if is_square:
        lines.insert(3, ("Evidence", "Four points fit each of these K exactly, which fixes it."))
    else:
        lines += [_verdict(named, chosen, slip) for slip in dict.fromkeys(values[[0, -1]])]
    draw = partial(square_figure, data) if is_square else partial(slip_figure, named.title, data)
    output = Output("sweep", ["sweep.csv", "sweep.png"], draw, kept={"data": folder})
    return Report(named.title, facts, lines, dict(table.reset_index()), data, output)


def square_profile(p: ScalarLike) -> dict[str, Array]:
    """The square's spectrum, its curvature in two dimensions and its flat shape in three."""
    cost = hj.hitting_costs(hj.envs.square(p)).cost
    spectrum, curvature = hj.schoenberg(cost), hj.embed(cost, 2, geometry="auto").curvature
    return {
        "far_cost": cost[0, 3],
        "curvature": curvature,
        "radius": abs(curvature) ** -0.5,
        "defect": spectrum.defect,
        "eigenvalues": spectrum.eigenvalues,
        "points": hj.embed(cost, 3).points,
    }


def slip_profile(source: Source, goals: np.ndarray, slip: ScalarLike) -> dict[str, Array]:
    """Costs to `goals`, and the geometry among them."""
    solved = hj.hitting_costs(source.at(slip=slip).mdp, goals)
    finite = (solved.cost != 0) & (solved.cost != jnp.inf)
    among = solved.cost[:, goals]
    embedding = hj.embed(among, 2, geometry="auto", symmetrize=True)
    return {
        "mean_cost": solved.cost.sum(where=finite) / jnp.maximum(finite.sum(), 1),
        "largest_cost": solved.cost.max(where=finite, initial=0),
        "error_bound": solved.error_bound,
        "asymmetry": hj.asymmetry(among).mean,
        "defect": hj.schoenberg(among, symmetrize=True).defect,
        "curvature": embedding.curvature,
        "stress": embedding.stress,
    }


def _connected_goals(mdp: hj.MDP, most: int) -> Int[np.ndarray, "goals"]:
    goals = fixed_sample(mdp.num_states, most)
    return goals[hj.largest_component(hj.hitting_costs(mdp, goals).cost[:, goals])]


def _verdict(source: Source, goals: Int[np.ndarray, "goals"], slip: float) -> Line:
    """How sure the curvature is at one value."""
    solved = hj.hitting_costs(source.at(slip=slip).mdp, goals, throw=False)
    among = np.asarray(solved.cost)[:, goals]
    if not np.isfinite(among).all():
        return f"Slip {slip:g}", "The goals do not all reach each other, so there is no curvature."
    embedding = hj.embed((among + among.T) / 2, 2, geometry="auto", throw=False)
    return f"Slip {slip:g}", curvature_words(embedding)


def _lines(table: pandas.DataFrame) -> Iterator[Line]:
    name, curvature = table.index.name, table.curvature.dropna()
    if len(curvature) > 1:
        first, last = (f"{k:.5g} at {name} = {x:g}" for x, k in curvature.iloc[[0, -1]].items())
        yield "Curvature", f"From {first} to {last}."
    if len(failures := table.index[~table.converged]):
        text = (
            f"{counted(len(failures), 'point')}, from {name} = {failures[0]:g}, had no finite "
            "curvature or no proven cost. Those values are left empty."
        )
        yield "Marked", text
