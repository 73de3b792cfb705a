"""`analyze`: the cost from every state to every goal, and the space that those costs describe."""

import dataclasses
from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from jaxtyping import Float, Int

import hodojax as hj
from hodojax._runtime.arrays import Numbers, as_host_array, fixed_sample, float_dtype
from hodojax._runtime.checks import check_count, check_indices
from hodojax._runtime.memory import device_bytes, require_memory
from hodojax._runtime.progress import Announce, stages
from hodojax._runtime.storage import PathLike
from hodojax.geometry.distances import checked_distances
from hodojax.geometry.shape import MOST_POINTS, Distances, Shape, measure_shape
from hodojax.io.reading import naming
from hodojax.jobs.kinds import EXPECTED, GIVEN_ARRIVAL, Kind, chances, if_proven, stored
from hodojax.jobs.queries import label_lines, listed_labels, reach_label, solve_scenarios
from hodojax.jobs.report import Facts, Line, Output, Report, counted, device_name
from hodojax.jobs.sources import Source, in_fitting_precision
from hodojax.jobs.verdict import shape_facts, shape_lines
from hodojax.planning import hitting

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_FILES = {"results": "results.npz", "figure": "figure.png", "explorer": "explorer.html"}
_MOST_EXPLORED = 2**17  # More states do not fit the page.
_LANDMARKS = 64
_MANY = 0.05
"""From this share of pairs that may arrive but are not sure to, expected costs say too little."""
_PAIR_BYTES, _PAIR_BYTES_WITH_CHANCE = 10, 48


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Analysis(Report):
    """The `Report` of `analyze`.

    Its `result` is the `HittingCosts` of `facts["kind"]`, or None for given distances.

    Attributes:
        cost: row g holds the expected costs to the state `goals[g]`, whatever the kind. For a
            labelled goal there is one row, and `goals` lists the label's states.
        embedding: its point i is the state `embedded_states[i]`. A labelled goal has none.
    """

    cost: Float[np.ndarray, "goals states"]
    goals: Int[np.ndarray, "goals"]
    embedding: hj.Embedding | None
    embedded_states: Int[np.ndarray, "points"]


class _Solved(NamedTuple):
    costs: dict[Kind, hj.HittingCosts]  # The last is the one that is shown.
    chance: hj.ReachProbabilities | None = None


def analyze(
    source: PathLike | hj.MDP | hj.Transitions | Numbers = "rooms",
    *,
    kind: hitting.Kind | None = None,
    gamma: float | None = None,
    goal: str | None = None,
    goals: int | Numbers | None = None,
    dim: int = 2,
    progress: bool | None = None,
    **options: object,
) -> Analysis:
    """Find the cost from every state to every goal, and the space that those costs describe.

    This is `hodojax analyze`. The curvature is that of the round-trip means, among the largest set
    of goals that all reach each other. Heights stand for the difference between the directions.

    Args:
        source: a built-in name, a Gymnasium id, a path, an `MDP`, `Transitions` or a square matrix
            of distances.
        kind: as for `hitting_costs`. By default "expected", or "given-arrival" where many runs can
            fail.
        gamma: the discount of "successor"; by default 0.99.
        goal: one of the model's labels. Only its costs and chances are found, and no geometry.
        goals: the states to solve for, or how many, as a fixed sample. By default all, or 64 if all
            do not fit.
        dim: the dimension of the embedding.
        options: for the source, such as `slip`, `diagonal`, `p`, `cell_size` or `reward_model`.
    """
    if isinstance(source, list | tuple) or hasattr(source, "__array__"):
        source = as_host_array(source, "source")
    named = Source.of(source, options, hj.MDP | hj.Transitions | np.ndarray)
    asked, most = Kind.of(kind, gamma), _asked_goals(goals)
    check_count(dim, "dim")
    given = named.is_table or isinstance(source, np.ndarray)
    if given and (kind or goal) is not None:
        raise ValueError("kind and goal need a model, and these are distances; leave them out.")
    if goal is not None and most is not None:
        raise ValueError("goal names one label, and goals asks for a sample; give one of them.")
    with stages(progress) as announce:
        if given:
            return _measured(named, _given(named, most), _Solved({}), dim, announce)
        mdp, about = named.described_model()
        if goal is not None:
            return _labelled(named, mdp, goal, asked, announce, about)
        chosen, solved = _solve(mdp, most, None if kind is None else asked, announce)
        last, costs = [*solved.costs.items()][-1]
        chance = None if solved.chance is None else np.asarray(solved.chance.probability)
        cost, policy = np.asarray(costs.cost), np.asarray(costs.policy)
        shown = Distances(last.noun, cost, chosen, policy, mdp, mdp.state_names, chance)
        others = [(k.noun, np.asarray(v.cost)) for k, v in solved.costs.items() if k != last]
        return _measured(named, shown._replace(others=others), solved, dim, announce, about)


def _asked_goals(goals: int | Numbers | None) -> Int[np.ndarray, "*goals"] | None:
    if goals is None:
        return None
    if not (array := as_host_array(goals, "goals")).ndim:
        check_count(goals, "goals")
    elif array.ndim > 1 or not array.size:
        raise ValueError(f"goals must be a count, or a list of states; got shape {array.shape}.")
    return array


def _chosen(asked: Int[np.ndarray, "*goals"] | None, size: int, default: int) -> np.ndarray:
    """The goals, ascending."""
    if asked is None or not asked.ndim:
        return fixed_sample(size, default if asked is None else int(asked))
    check_indices(asked, "goal", 0, size - 1, ("place",))
    return np.unique(asked)


def _given(source: Source, most: np.ndarray | None) -> Distances:
    if source.is_table:
        matrix, names = source.read(hj.load_distances)
    else:
        with naming("The source"):
            matrix, names = checked_distances(source.given), None
    goals = _chosen(most, len(matrix), len(matrix))
    return Distances("Distance", matrix[goals], goals, names=names)


def _solve(
    mdp: hj.MDP, most: np.ndarray | None, kind: Kind | None, announce: Announce
) -> tuple[Int[np.ndarray, "goals"], _Solved]:
    """The goals, their expected costs, and what else was asked for or says more."""
    size, other = mdp.num_states, kind not in (None, EXPECTED)
    each = _PAIR_BYTES_WITH_CHANCE if other else _PAIR_BYTES
    goals = _chosen(most, size, size if each * size**2 <= device_bytes() else _LANDMARKS)
    pairs = len(goals) * size
    what = f"Costs from {size:,} states to {len(goals):,} goals"
    require_memory(each * pairs, what, "Ask for fewer with --goals N, or goals=N in Python.")
    announce(f"Solving {counted(len(goals), 'goal')} on {counted(size, 'state')}")
    costs = {EXPECTED: in_fitting_precision(partial(EXPECTED.solve, goals=goals), mdp, pairs)}
    if kind and other:
        costs[kind] = kind.solve(mdp, goals)
    infinite = np.isinf(costs[EXPECTED].cost)
    if not infinite.any() or _PAIR_BYTES_WITH_CHANCE * pairs > device_bytes():
        return goals, _Solved(costs)
    announce("Solving the chances of arriving")
    chance = if_proven(chances, mdp, goals)
    risky = np.count_nonzero(infinite & (chance.probability > 0)) if chance else 0
    many = kind is None and risky > _MANY * pairs
    if many and (arriving := if_proven(GIVEN_ARRIVAL.solve, mdp, goals)):
        costs[GIVEN_ARRIVAL] = arriving
    return goals, _Solved(costs, chance if risky else None)


def _labelled(
    source: Source, mdp: hj.MDP, label: str, kind: Kind, announce: Announce, about: Sequence[Line]
) -> Analysis:
    costs, chance, found = reach_label(mdp, label, kind, announce)
    cost, states = np.asarray(costs[EXPECTED].cost), np.flatnonzero(mdp.labels[label])
    facts = _basics(source, mdp, cost) | _origin(about) | kind.facts | found
    lines = [_model_line(source, facts), *about, *label_lines(mdp, [*costs], facts)]
    arrays = stored(costs, chance) | kind.facts | {"goal_states": states, "initial": mdp.initial}
    report = source.title, facts, lines, arrays, costs[kind], Output("results", _FILES)
    return Analysis(*report, cost, states, None, states[:0])


def _measured(
    source: Source,
    shown: Distances,
    solved: _Solved,
    dim: int,
    announce: Announce,
    about: Sequence[Line] = (),
) -> Analysis:
    kind, result = [(None, None), *solved.costs.items()][-1]
    size, mdp = shown.matrix.shape[1], shown.mdp
    shape = measure_shape(
        shown.matrix,
        shown.goals,
        dim=dim,
        rtol=float(result.error_bound) if result else 0.0,
        directed=True,
        place_all=size > MOST_POINTS or kind not in (None, EXPECTED),
        announce=announce,
    )
    arrays: Facts = {"cost": shown.matrix} | stored(*solved) | (kind.facts if kind else {})
    facts = _facts(source, mdp, arrays) | _origin(about) | shape_facts(shape)
    noun = "state" if kind else "point"
    lines = [*_lines(source, mdp, kind, facts), *shape_lines(shape, size, shown.names, noun, True)]
    lines[1:1] = about
    if mdp is not None and source.is_scenarios:
        announce("Solving the scenarios")
        found, numbers, line = solve_scenarios(source, mdp)
        facts, arrays, lines = facts | found, arrays | numbers, [lines[0], line, *lines[1:]]
    draw = partial(_draw, source.title, shown, shape)
    output = Output("results", _FILES, draw, (shown, shape) if size <= _MOST_EXPLORED else None)
    report = source.title, facts, lines, arrays | _arrays(shown, shape), result, output
    return Analysis(*report, arrays["cost"], shown.goals, shape.embedding, shape.embedded)


def _arrays(shown: Distances, shape: Shape) -> dict[str, object]:
    embedding = shape.embedding
    return {
        "goals": shown.goals,
        "points": embedding.points,
        "embedded_states": shape.embedded,
        "one_way_states": shape.one_way,
        "height": embedding.height,
        "height_share": embedding.height_share,
        "curvature": embedding.curvature,
        "curvature_interval": embedding.curvature_interval,
        "stress": embedding.stress,
        "embedding_converged": embedding.converged,
        "eigenvalues": shape.spectrum.eigenvalues,
        "positions": None if shown.mdp is None else shown.mdp.positions,
        "state_names": shown.names,
    }


def _basics(source: Source, mdp: hj.MDP | None, cost: np.ndarray) -> Facts:
    return {
        "source": source.name,
        "options": source.options,
        "num_states": cost.shape[1],
        "num_actions": None if mdp is None else mdp.num_actions,
        "num_goals": len(cost),
        "device": device_name(),
        "dtype": str(float_dtype(cost)),
    }


def _origin(about: Sequence[Line]) -> Facts:
    return {"costs_from": " ".join(text for _, text in about) or None}


def _facts(source: Source, mdp: hj.MDP | None, arrays: Facts) -> Facts:
    cost, finite = arrays["cost"], np.isfinite(arrays["cost"])
    risky = np.count_nonzero(~finite & (arrays["chance"] > 0)) if "chance" in arrays else None
    return {
        **_basics(source, mdp, cost),
        **{key: arrays.get(key) for key in ("kind", "gamma", "error_bound")},
        **{key: value for key, value in arrays.items() if key.endswith("_error_bound")},
        "largest_cost": cost.max(where=finite, initial=0),
        "unreachable_pairs": cost.size - np.count_nonzero(finite),
        "risky_pairs": risky,
    }


def _model_line(source: Source, facts: Facts) -> Line:
    states, actions = counted(facts["num_states"], "state"), counted(facts["num_actions"], "action")
    return "Model", f"{source.title}: {states}, {actions}."


def _lines(source: Source, mdp: hj.MDP | None, kind: Kind | None, facts: Facts) -> Iterator[Line]:
    num_states, num_goals = facts["num_states"], facts["num_goals"]
    where = f"on {facts['device']} in {facts['dtype']}"
    largest = f"The largest finite one is {facts['largest_cost']:.6g}."
    if mdp is None:
        yield "Input", f"{source.title}: distances between {counted(num_states, 'point')}."
        yield "Distances", f"Taken as given, and analysed {where}. {largest}"
    else:
        yield _model_line(source, facts)
        if mdp.labels:
            yield "Labels", f"{listed_labels(mdp)}. Ask for the value of one with --goal LABEL."
        which = "every goal" if num_goals == num_states else f"a sample of {num_goals:,} goals"
        bound = f"The relative error is proven to be at most {facts['error_bound']:.1e}."
        yield "Costs", f"Solved {which} {where}. {bound} {largest}"
    unreachable, pairs = facts["unreachable_pairs"], num_goals * (num_states - 1)
    why = "" if mdp is None else ": no policy is sure to arrive"
    text = f"{unreachable:,} of {pairs:,} pairs are unreachable{why}. They are stored as inf."
    if risky := facts["risky_pairs"]:
        text += (
            f" In {risky:,} of them a run can arrive, but every policy risks a trap that it never "
            "leaves, and any such risk makes the expected cost infinite."
        )
    yield "Reach", text if unreachable else "No pair is unreachable."
    if kind and kind != EXPECTED:
        text = (
            f"What follows is the geometry of the {kind.words}, whose relative error is proven to "
            f"be at most {facts[f'{kind.key}error_bound']:.1e}."
        )
        if kind == GIVEN_ARRIVAL:
            text += " That is the mean cost of the runs that arrive, when arriving is likeliest."
        yield "Kind", text + " The pictures show each state's chance beside it." * bool(risky)


def _draw(title: str, shown: Distances, shape: Shape) -> "Figure":
    from hodojax.pictures.figures import state_figure  # It loads Matplotlib.

    whole = "Distances" if shown.mdp is None else f"{shown.noun} to each goal (row)"
    star = int(np.intersect1d(shape.embedded, shown.goals)[-1])
    return state_figure(title, shown, star, shape, f"{shown.noun} to", whole)
