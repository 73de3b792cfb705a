"""Explicit models as PRISM (Kwiatkowska, Norman and Parker, 2011) writes them, or Storm's.

A `.tra` file lists the transitions, and the files beside it the labels and rewards. A `.pexp` file
has them all. PRISM begins each list with its sizes. Storm has only the model's type, in the `.tra`.
"""

import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hodojax.io import explicit
from hodojax.io.explicit import RewardModel
from hodojax.io.lines import Distinct, blocks, opening
from hodojax.io.parts import Part, parts_of
from hodojax.io.reading import naming
from hodojax.model.checks import ROW_TOLERANCE
from hodojax.model.choices import MOST_ENTRIES
from hodojax.model.mdp import MDP
from hodojax.model.sparse import check_size

_WANTED = {
    1: "a state and a number",
    2: "a state, a successor and a number",
    3: "a state, a choice, a successor and a number",
}


class _Sizes(NamedTuple):
    """What the first line of a `.tra` file says. Storm's gives no number of states."""

    states: int | None
    indices: int  # How many there are in a line.


def read_explicit(path: Path, reward_model: RewardModel = None) -> tuple[MDP, str]:
    """The model in a `.tra` or `.pexp` file and those beside it."""
    from scipy.sparse import csr_array

    moves, label_parts, models, doubtful = parts_of(path)
    sizes = _sizes(moves)
    (*indices, weights), starts = _table(moves, sizes, sizes.indices)
    states, targets = indices[0], indices[-1]
    size = sizes.states or int(max(states.max(initial=0), targets.max(initial=0))) + 1
    check_size(size)
    keys, rows = np.unique(_keys(indices[:-1]), return_inverse=True)
    choice_states = (keys >> 32).astype(np.int32)
    actions = np.arange(len(keys)) - np.searchsorted(choice_states, choice_states)
    if (gaps := (keys & 0xFFFFFFFF) != actions).any():
        raise ValueError(
            f"State {choice_states[gaps][0]} has no choice {actions[gaps][0]}, but has later ones."
        )
    order, first = np.argsort(rows, kind="stable"), np.append(0, np.bincount(rows).cumsum())
    P = csr_array((weights[order], targets[order], first), (len(keys), size))
    if sizes.indices == 2 and (off := abs(P.sum(1) - 1) > ROW_TOLERANCE).any():
        raise ValueError(
            f"The probabilities at state {choice_states[off][0]} sum to {P.sum(1)[off][0]:.7g}, "
            "not 1. If they are rates, the model is a CTMC, and only DTMCs and MDPs can be read."
        )

    labels = _all_labels(label_parts, starts, size)
    if doubtful and reward_model is None:
        file = models[doubtful[0]][0].path.name
        raise ValueError(
            f"{file} lies beside it, and may hold its rewards. Name the costs with reward_model "
            f"({', '.join(map(repr, sorted(models)))}), or count steps with reward_model=False."
        )
    rewards, files = None, {}
    if (name := explicit.chosen(models, reward_model)) is not None:
        rewards = _all_rewards(models[name], sizes, P, keys)
        files = dict.fromkeys(part.path.name for part in models[name])
    mdp = explicit.model_of(P, choice_states, rewards, labels)
    return mdp, explicit.costs_origin(name, reward_model, files)


def _sizes(head: Part) -> _Sizes:
    words = head.words
    if named := re.search(r"# *Transitions *\((.+)\)", head.comments, re.IGNORECASE):
        explicit.check_type(named[1])
    if len(words) == 1 and words[0].isalpha():
        explicit.check_type(words[0])
        return _Sizes(None, 3 if words[0].upper() == "MDP" else 2)
    if words and re.fullmatch(r"\d+:\d+", words[0]):
        explicit.check_type("SMG")
    if len(words) in (2, 3, 4) and all(map(str.isdecimal, words)) and int(words[0]):
        if len(words) == 4:
            explicit.check_type("POMDP")
        check_size(int(words[0]))
        return _Sizes(int(words[0]), len(words))
    raise ValueError(
        "It must begin with the numbers of states, of choices if it is an MDP, and of transitions, "
        f"or else with 'dtmc' or 'mdp'; got {' '.join(words)[:60]!r}."
    )


def _table(head: Part, sizes: _Sizes, indices: int) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """The columns of lines that have so many indices and a number, and the states of `-` lines."""
    counted = sizes.states is not None
    if counted:
        if len(head.words) != max(indices, 2) or not all(map(str.isdecimal, head.words)):
            raise ValueError("It must begin with its sizes, as the .tra file does.")
        if int(head.words[0]) != sizes.states:
            raise ValueError(f"It is for {head.words[0]} states, and the model has {sizes.states}.")
    skip = head.number if counted or "".join(head.words).isalpha() else head.number - 1
    limit = sizes.states or MOST_ENTRIES
    parts = [[np.zeros(0, np.int32)] * indices + [np.zeros(0)]]
    starts, rest = [], "*" * (indices > 1)  # The name of an action may follow a move.
    for lines in blocks(head.path, "#", skip, head.last):
        if head.kind == "transitions" and (marked := lines.initials == "-").any():
            first, lines = lines.only(marked), lines.only(~marked)
            first.refuse(
                np.array([x.split()[0] != "-" for x in first.texts]), "States count from 0."
            )
            starts += first.columns("-" * (indices - 1) + "i", "an initial state among the dashes")
            first.refuse((starts[-1] < 0) | (starts[-1] >= limit), "There is no such state.")
        if len(lines.texts) and re.match(r"\d+\s+[^\s:]+:\d", lines.texts[0]):
            raise lines.error(0, "This is PRISM's row form; export it without the rows option.")
        parts.append(found := lines.columns("i" * indices + "f" + rest, _WANTED[indices]))
        lines.refuse(np.min(found[:-1], 0) < 0, "States and choices count from 0.")
        lines.refuse(np.maximum(found[0], found[-2]) >= limit, f"There are only {limit:,} states.")
    columns = list(map(np.concatenate, zip(*parts, strict=True)))
    if counted and int(head.words[-1]) != len(columns[0]):
        raise ValueError(
            f"It declares {head.words[-1]} entries, and lists {len(columns[0])}. Is it cut short?"
        )
    return columns, starts


def _keys(indices: list[np.ndarray]) -> np.ndarray:
    """One number for a state and its choice, of which a chain has only one."""
    return (indices[0].astype(np.int64) << 32) + (indices[1] if len(indices) > 1 else 0)


def _all_rewards(
    parts: list[Part], sizes: _Sizes, P: Any, keys: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The rewards of the states and of the choices. A second list of either must be a copy."""
    found: dict[bool, tuple[Part, np.ndarray]] = {}
    for part in parts:
        with naming(part.path.name):
            paid = _rewards(part, sizes, P, keys)
        if paid.any():
            other, known = found.setdefault(part.of_states, (part, paid))
            if not np.array_equal(known, paid, equal_nan=True):
                raise ValueError(
                    f"{other.path.name} and {part.path.name} differ, and claim to hold the same "
                    "rewards; remove or rename one."
                )
    of_states = found[True][1] if True in found else np.zeros(P.shape[1])
    return of_states, found[False][1] if False in found else np.zeros(len(keys))


def _rewards(part: Part, sizes: _Sizes, P: Any, keys: np.ndarray) -> np.ndarray:
    """What a list pays in each state, or else for each choice."""
    (*indices, paid), _ = _table(part, sizes, 1 if part.of_states else sizes.indices)
    if part.of_states:
        counts = np.bincount(np.minimum(indices[0], P.shape[1]), minlength=P.shape[1] + 1)
        if counts[-1]:
            raise ValueError(f"It names state {indices[0].max()}; the model has {P.shape[1]}.")
        if counts.max() > 1:
            raise ValueError(f"It lists state {counts.argmax()} twice.")
        return np.bincount(indices[0], paid, P.shape[1])
    wanted = _keys(indices[:-1])
    if (unknown := ~np.isin(wanted, keys)).any():
        raise ValueError(
            f"It rewards a choice of state {indices[0][unknown][0]} that is not there."
        )
    return explicit.mean_rewards(P, np.searchsorted(keys, wanted), indices[-1], paid)


def _all_labels(parts: list[Part], starts: list[np.ndarray], size: int) -> dict[str, np.ndarray]:
    """The labels of all the lists, which must agree with each other and with the `starts`."""
    labels = {"init": np.isin(np.arange(size), np.concatenate(starts))} if starts else {}
    for part in parts:
        with naming(part.path.name):
            for name, mask in _labels(part, size).items():
                if (labels.setdefault(name, mask) != mask).any():
                    raise ValueError(f"The model's other files give {name!r} other states.")
    return labels


def _labels(head: Part, size: int) -> dict[str, np.ndarray]:
    """PRISM declares `0="init"` and lists `3: 0`. Storm declares `init` and lists `3 init`."""
    names: dict[str, str] = {}
    if "#DECLARATION" in head.comments.upper():
        skip = 0
        for number, line in opening(head.path):
            if line.strip().upper() == "#END":
                skip = number
                break
            names |= {} if line.lstrip().startswith("#") else {x: x for x in line.split()}
    else:
        names = dict(re.findall(r'(\d+) ?= ?"([^"]*)"', " ".join(head.words)))
        skip = head.number if names else 0
    if not skip:
        raise ValueError('It must declare its labels, as in 0="init" or from #DECLARATION to #END.')
    tails, parts = Distinct(), [np.zeros(0, int)]
    for lines in blocks(head.path, "#", skip, head.last):
        found = re.findall(r"^(\d{1,10}(?![^\s:]))?[ \t]*:?(.*)", "\n".join(lines.texts), re.M)
        found = found[: len(lines.texts)]
        parts.append(states := np.array([int(state or size) for state, _ in found], int))
        lines.refuse(states >= size, f"Expected a state below {size:,}, and its labels.")
        tails.add([tail for _, tail in found])
    if unknown := [word for tail in tails.known for word in tail.split() if word not in names]:
        raise ValueError(f"It uses the label {unknown[0][:40]!r}, which it does not declare.")
    words, states = (map(names.__getitem__, x.split()) for x in tails.known), np.concatenate(parts)
    masks = explicit.label_masks(tails.codes, words, size, names.values())
    return {name: np.bincount(states[own], minlength=size) > 0 for name, own in masks.items()}
