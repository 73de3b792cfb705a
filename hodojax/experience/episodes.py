"""Other people's recordings, as the columns of `Transitions`: OGBench's, D4RL's and Minari's.

The layouts are those of Park et al. (2025), Fu et al. (2020) and Younis et al. (2024).
"""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from hodojax._runtime.archive import read_archive
from hodojax._runtime.storage import PATH

Columns = tuple[np.ndarray, np.ndarray, np.ndarray | None, np.ndarray, np.ndarray | None]
"""Observations, actions, rewards, next observations and terminals."""


def columns_of(source: Any) -> Columns:
    """From the path of an `.npz` file, its arrays by name, or a Minari data set."""
    if isinstance(source, PATH):
        source = read_archive(source)[1]
    if isinstance(source, Mapping):
        return _from_arrays(source)
    if hasattr(source, "iterate_episodes"):
        episodes = [_from_episode(episode) for episode in source.iterate_episodes()]
        if not episodes:
            raise ValueError("The data set has no episodes.")
        return tuple(map(np.concatenate, zip(*episodes, strict=True)))  # type: ignore[return-value]
    raise TypeError(
        "transitions must be Transitions, the path of an .npz file, its arrays by name, or a "
        f"Minari data set; got {type(source).__name__}."
    )


def is_recording(names: Iterable[str]) -> bool:
    """Whether arrays of these names hold steps, and no model's P."""
    found = {name.lower() for name in names}
    return {"observations", "actions"} <= found and not found & {"p", "t", "transitions"}


def _from_arrays(given: Mapping[str, Any]) -> Columns:
    """OGBench's `terminals` marks a time limit. It has no rewards, or `masks` with them."""
    if not is_recording(given):
        raise ValueError(f"A recording needs observations and actions; this has {[*given]}.")
    names = [
        "observations",
        "actions",
        "rewards",
        "next_observations",
        "terminals",
        "timeouts",
        "valids",
        "masks",
    ]
    arrays = {k.lower(): np.asarray(given[k]) for k in given if k.lower() in names}
    now, rewards = arrays["observations"], arrays.get("rewards")
    if odd := [name for name, array in arrays.items() if array.shape[:1] != now.shape[:1]]:
        raise ValueError(f"{odd[0]} and observations differ in length; each needs a row per step.")
    flags = {k: arrays[k].ravel() != 0 for k in ("terminals", "timeouts", "valids") if k in arrays}
    ends = flags.get("terminals") if rewards is not None and "masks" not in arrays else None
    if "next_observations" in arrays:
        return now, arrays["actions"], rewards, arrays["next_observations"], ends
    if not flags:
        raise ValueError("It needs next_observations, or terminals to show where episodes end.")
    last = flags.get("terminals", False) | flags.get("timeouts", False)
    goes_on = flags.get("valids", ~last) & (np.arange(len(now)) < len(now) - 1)
    rows = np.flatnonzero(goes_on if ends is None else goes_on | ends)
    rewards, ends = (None if column is None else column[rows] for column in (rewards, ends))
    return now[rows], arrays["actions"][rows], rewards, now[rows + goes_on[rows]], ends


def _from_episode(episode: Any) -> Columns:
    seen = episode.observations
    if isinstance(seen, Mapping):
        if "achieved_goal" not in seen:
            raise ValueError(f"The observations hold {[*seen]} and no achieved_goal to use.")
        seen = seen["achieved_goal"]
    return seen[:-1], episode.actions, episode.rewards, seen[1:], episode.terminations
