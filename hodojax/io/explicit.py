"""What the models of Storm and PRISM have in common: their types, rewards and labels."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any, Literal

import numpy as np

from hodojax._runtime.checks import refuse
from hodojax._runtime.memory import require_memory
from hodojax.io.reading import STEPS
from hodojax.model.choices import owners
from hodojax.model.mdp import MDP

RewardModel = str | Literal[False] | None

_OTHER_TYPES = {
    "CTMC": "a continuous-time Markov chain (CTMC)",
    "MA": "a Markov automaton",
    "MARKOV AUTOMATON": "a Markov automaton",
    "POMDP": "a partially observable MDP (POMDP)",
    "SMG": "a stochastic game (SMG)",
    "IDTMC": "an interval DTMC",
    "IMDP": "an interval MDP",
}


def check_type(name: str) -> None:
    """Refuse anything but a DTMC or an MDP."""
    if name.upper() not in ("DTMC", "MDP"):
        raise other_type(_OTHER_TYPES.get(name.upper(), f"of the type {name[:40]!r}"))


def other_type(what: str) -> ValueError:
    return ValueError(
        f"The model is {what}. Only discrete-time Markov chains (DTMC) and MDPs whose "
        "probabilities are numbers can be read."
    )


def chosen(names: Collection[str], wanted: RewardModel) -> str | None:
    """The reward model that is to give the costs, or None for steps."""
    if wanted is False or (wanted is None and not names):
        return None
    if wanted is None and len(names) == 1:
        return next(iter(names))
    if isinstance(wanted, str) and wanted in names:
        return wanted
    listed = ", ".join(map(repr, sorted(names)))
    if wanted is None:
        raise ValueError(
            f"It has several reward models: {listed}. Name the one that gives the costs with "
            "reward_model, or count steps with reward_model=False."
        )
    raise ValueError(f"It has no reward model {wanted!r}; it has {listed or 'none'}.")


def label_masks(
    codes: np.ndarray, words: Iterable[Iterable[str]], size: int, declared: Iterable[str] = ()
) -> dict[str, np.ndarray]:
    """Which lines have each label, if line i has the labels `words[codes[i]]`."""
    holders: dict[str, list[int]] = {name: [] for name in declared}
    for code, labels in enumerate(words):
        for label in labels:
            holders.setdefault(label, []).append(code)
    what = f"{len(holders):,} labels on {size:,} states"
    require_memory(3.0 * len(holders) * size, what, "Export fewer labels.")
    return {name: np.isin(codes, np.array(own, int), kind="table") for name, own in holders.items()}


def costs_origin(name: str | None, wanted: RewardModel, files: Collection[str] = ()) -> str:
    """Where the costs came from, given the reward model that was chosen."""
    if name is None:
        return f"{STEPS}, {'as asked' if wanted is False else 'since it has no reward model'}."
    model = f"the reward model {name!r}" if name else "the unnamed reward model"
    return f"The costs are {model}{', from ' * bool(files)}{' and '.join(files)}."


def mean_rewards(P: Any, rows: np.ndarray, targets: np.ndarray, paid: np.ndarray) -> np.ndarray:
    """Each row's mean, under a CSR matrix, of rewards for some of its entries.

    Several moves to one state get their rewards in the order in which both are listed.
    """
    size = np.int64(P.shape[1])
    entries, wanted = owners(P.indptr, P.nnz) * size + P.indices, rows * size + targets
    order, listed = (np.argsort(keys, kind="stable") for keys in (entries, wanted))
    entries, weights = entries[order], P.data[order]
    wanted, rows, targets, paid = (x[listed] for x in (wanted, rows, targets, paid))
    first, end, own, own_end = (
        np.searchsorted(keys, wanted, side)
        for keys in (entries, wanted)
        for side in ("left", "right")
    )
    at = first + np.arange(len(wanted)) - own
    message = "There is a reward of {value} for a move to state {place}, which is no transition."
    refuse(at >= end, paid, message, lambda i: str(targets[i]))
    # Rewards of 0 are not listed, so fewer rewards than moves say enough only if all are as likely.
    changes = np.append(0, np.cumsum(np.diff(weights) != 0))
    unclear = (own_end - own < end - first) & (changes[first] != changes[end - 1])
    message = (
        "Several moves lead to state {place}, and it does not say which has the reward of {value}. "
        "List a reward for each, 0 included."
    )
    refuse(unclear, paid, message, lambda i: str(targets[i]))
    shares = weights[at] / P.sum(1)[rows]
    return np.bincount(rows, np.where(shares > 0, paid, 0) * shares, P.shape[0])


def model_of(
    P: Any,
    choice_states: np.ndarray,
    rewards: tuple[np.ndarray, np.ndarray] | None,
    labels: Mapping[str, np.ndarray],
) -> MDP:
    """The model that starts in the states labelled "init", and earns minus its costs.

    Args:
        rewards: those of the states and those of the choices, which become the costs.
    """
    from scipy import sparse

    starts, costs = labels.get("init", np.zeros(0, bool)), None
    if rewards is not None:
        # A state with no transition stays put, and goes on paying its own reward.
        stuck = np.flatnonzero(np.bincount(choice_states, minlength=P.shape[1]) == 0)
        if len(stuck):
            P = sparse.vstack([P, sparse.eye_array(P.shape[1], format="csr")[stuck]], "csr")
            choice_states = np.append(choice_states, stuck)
        costs = rewards[0][choice_states] + np.pad(rewards[1], (0, len(stuck)))
    return MDP.from_sparse(
        P,
        choice_states,
        None if costs is None else np.where(np.isfinite(costs), 0 - costs, 0),
        costs=costs,
        initial=starts / starts.sum() if starts.any() else None,
        labels=labels,
    )
