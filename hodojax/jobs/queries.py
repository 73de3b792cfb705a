"""The questions that `analyze` answers about single starts: a labelled goal, and scenarios."""

import contextlib
from collections.abc import Iterator

import jax
import numpy as np

import hodojax as hj
from hodojax._runtime.arrays import AnyArray
from hodojax._runtime.checks import check_instance
from hodojax._runtime.progress import Announce
from hodojax._runtime.words import Line, counted, listed, percent
from hodojax.jobs.kinds import EXPECTED, GIVEN_ARRIVAL, Kind, stored
from hodojax.jobs.report import Facts
from hodojax.jobs.sources import Source

Answer = tuple[Facts, dict[str, AnyArray], list[Line]]
"""What an answer adds to a report's facts, arrays and words."""

_MOST_PAIRS_AT_ONCE = 2**24
_PUBLISHED = 1e-5
"""The relative rounding of a published length. Some files give six figures."""


def listed_labels(mdp: hj.MDP) -> str:
    return listed([*map(repr, mdp.labels)], 20)


def reach_label(
    mdp: hj.MDP, label: str, kind: Kind, announce: Announce
) -> tuple[hj.HittingCosts, Answer]:
    """The costs and the chance of reaching a label from every state, and those at the start."""
    check_instance(label, "goal", str)
    if label not in mdp.labels:
        known = f"choose among {listed_labels(mdp)}"
        remedy = known if mdp.labels else "this model has none, unlike a file of Storm's or PRISM's"
        raise ValueError(f"The goal {label!r} is not a label; {remedy}.")
    mask = np.asarray(mdp.labels[label])[None]
    weights = np.ones(1) if mdp.initial is None else np.asarray(mdp.initial, float)
    starts = np.flatnonzero(weights)
    announce(f"Solving the goal on {counted(mdp.num_states, 'state')}")
    chance = jax.device_get(hj.reach_probabilities(mdp, mask))
    costs = {each: each.solve(mdp, mask) for each in dict.fromkeys([EXPECTED, kind])}
    if kind == EXPECTED and len(starts) == 1 and 0 < chance.probability[0, starts[0]] < 1:
        with contextlib.suppress(hj.ConvergenceError):  # It was not asked for.
            costs[GIVEN_ARRIVAL] = GIVEN_ARRIVAL.solve(mdp, mask)
    arrays = stored(costs, chance)
    start = {"num_states": len(starts), "state": starts[0] if len(starts) == 1 else None}
    start |= {
        key: np.average(array[0, starts], weights=weights[starts]) if array.ndim else array
        for key, array in arrays.items()
        if not key.endswith("policy")
    }
    facts = {"goal": label, "num_goal_states": mask.sum(), "initial": start}
    arrays |= {"goal_states": np.flatnonzero(mask), "initial": mdp.initial}
    return costs[kind], (facts, arrays, [*_label_lines(mdp, [*costs], facts)])


def _label_lines(mdp: hj.MDP, kinds: list[Kind], facts: Facts) -> Iterator[Line]:
    def proven(value: float, bound: float) -> str:
        return f"{value:.10g}, with a proven relative error of at most {bound:.1e}."

    start = facts["initial"]
    yield "Goal", f"{facts['goal']!r}, which holds {counted(facts['num_goal_states'], 'state')}."
    text = f"The initial state, {start['state']}."
    if mdp.initial is None:
        text = "State 0, since the model names no initial state."
    elif start["num_states"] > 1:
        text = f"What follows are means over the {start['num_states']:,} initial states."
    yield "Start", text
    chance = start["chance"]
    sure = {0: "0: no run arrives.", 1: "1: some policy is sure to arrive."}.get(chance)
    yield "Chance", sure or f"At best {proven(chance, start['chance_error_bound'])}"
    for kind in kinds:
        cost, bound = start[f"{kind.key}cost"], start[f"{kind.key}error_bound"]
        why = "no policy is sure to arrive" if kind == EXPECTED else "a start cannot arrive"
        value = proven(cost, bound) if cost < np.inf else f"inf, since {why}."
        yield "Cost", f"The least {kind.words} is {value}"


def solve_scenarios(source: Source) -> Answer:
    """The expected cost of each problem in a `.scen` file, beside its published length."""
    _, starts, goals, lengths = hj.load_scenarios(source.name)
    costs, bound = np.empty(len(goals)), 0.0
    block = min(max(_MOST_PAIRS_AT_ONCE // source.mdp.num_states, 1), len(goals))
    for first in range(0, len(goals), block):
        rows = np.arange(first, first + block) % len(goals)  # Every block has one shape.
        solved = EXPECTED.solve(source.mdp, goals[rows])
        costs[rows] = solved.cost[np.arange(block), starts[rows]]
        bound = max(bound, float(solved.error_bound))
    excess = (costs - lengths) / np.maximum(lengths, 1)
    agree, worst = np.sum(abs(excess) <= bound + _PUBLISHED), int(abs(excess).argmax())
    facts = {"count": len(goals), "agree": agree, "largest_difference": abs(excess[worst])}
    text = f"Solved {counted(len(goals), 'problem')}. "
    if source.options.get("slip"):
        text += f"Slip adds {percent(excess.mean())} to the published lengths, on average."
    elif agree == len(goals):
        text += f"All match their published lengths, to within a relative {abs(excess[worst]):.1e}."
    else:
        text += (
            f"{len(goals) - agree:,} differ from their published lengths. The furthest is number "
            f"{worst + 1}, which costs {costs[worst]:.8g} and is published as {lengths[worst]:.8g}."
        )
    arrays = {"starts": starts, "goals": goals, "costs": costs, "lengths": lengths}
    arrays = {f"scenario_{name}": array for name, array in arrays.items()}
    return {"scenarios": facts}, arrays, [("Scenarios", text)]
