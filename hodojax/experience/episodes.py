"""From the rows of a recording to its steps: where episodes stop, and whether they ended there."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from hodojax._runtime.arrays import as_array, is_traced
from hodojax._runtime.checks import refuse
from hodojax._runtime.storage import PATH
from hodojax.experience.columns import COUNTERS, FLAGS, Renamed, sources
from hodojax.experience.resets import Flags, find_resets, stride
from hodojax.experience.states import codes, flat_pair, recur
from hodojax.experience.transitions import Transitions

Columns = dict[str, np.ndarray]
"""Arrays with a row for each step, by their usual names."""

_LEAST_PILE = 5
"""So many more episodes of the greatest length than of those just below it show a time limit."""


def as_transitions(source: Any, renamed: Renamed = None) -> Transitions:
    """The steps of `Transitions`, of a file, of arrays by name, or of a Minari data set."""
    if isinstance(source, PATH):
        from hodojax.io.transitions import load_transitions  # Only `io` opens files.

        return load_transitions(source, columns=renamed)
    if isinstance(source, Mapping):
        return from_columns(source, renamed)
    if renamed is not None:
        raise ValueError("columns applies to a file, or to arrays by name; leave it out.")
    if isinstance(source, Transitions):
        if is_traced(source):
            return source
        data = jax.tree.map(np.asarray, source)
        return _without(data, find_resets(data, np.zeros(len(data), bool)).own_rows)
    if hasattr(source, "iterate_episodes"):
        episodes = [_from_episode(episode) for episode in source.iterate_episodes()]
        if not episodes:
            raise ValueError("The data set has no episodes.")
        now, actions, *rest = map(np.concatenate, zip(*episodes, strict=True))
        return Transitions(now, _actions(actions), *rest)
    raise TypeError(
        "transitions must be Transitions, the path of a recording, its arrays by name, or a "
        f"Minari data set; got {type(source).__name__}."
    )


def from_columns(given: Mapping[str, Any], renamed: Renamed = None) -> Transitions:
    """docs/recordings.md gives the rules."""
    names = sources(given, renamed)
    rows = _rows({usual: given[name] for usual, name in names.items()}, names)
    if "next_observations" not in rows:
        return _chained(rows, names)
    ends, cut = _endings(rows, names)
    data = _steps(rows, rows["next_observations"], ends)
    invalid = np.flatnonzero(~rows.get("valids", np.ones(len(data), bool)))
    return _without(data, np.concatenate([invalid, *find_resets(data, cut)]))


def _chained(rows: Columns, names: dict[str, str]) -> Transitions:
    """Each row leads to the next, unless it is an episode's last."""
    if not rows.keys() & {*FLAGS, "episodes", "steps"} - {"masks"}:
        raise ValueError(
            "It does not show where episodes stop. Add next_observations, or terminations and "
            "truncations, or the number of each row's episode."
        )
    counters = [rows[name] for name in ("episodes", "envs") if name in rows]
    if counters and "episodes" in rows and "steps" in rows:
        counters.insert(0, rows["steps"])
    order = np.lexsort(counters) if counters else slice(None)
    rows = {name: column[order] for name, column in rows.items()}
    now = rows["observations"]
    broken = np.arange(len(now)) == len(now) - 1
    for name in rows.keys() & COUNTERS:
        broken[:-1] |= np.diff(rows[name]) != (name == "steps")

    ends, cut = _endings(rows, names)
    then = np.roll(now, -1, 0)
    if "valids" in rows:
        return _without(_steps(rows, then, ends), np.flatnonzero(broken | ~rows["valids"]))
    resets = find_resets(_steps(rows, then, ends), cut).own_rows
    stops = np.zeros(len(now), bool)
    for name in rows.keys() & set(FLAGS) - {"masks"}:  # A mask stops backups, and no episode.
        stops |= rows[name]
    stops[resets - 1] = False
    unknown = broken | stops
    then[unknown] = now[unknown]
    return _without(_steps(rows, then, ends), np.r_[np.flatnonzero(unknown & ~ends), resets])


def _endings(rows: Columns, names: dict[str, str]) -> tuple[Flags, Flags]:
    """The steps after which nothing follows, and those at which an episode was merely cut."""
    none = np.zeros(len(rows["actions"]), bool)
    ends = rows.get("terminations", none) | ~rows.get("masks", ~none)
    cut = rows.get("truncations", none)
    for name in rows.keys() & {"dones", "terminals"}:
        flag = rows[name]
        if "truncations" in rows:  # D4RL sets both where an ending meets the time limit.
            both = name == "terminals" and (cut & ~flag).any()
            ends = ends | (flag & (both | ~cut))
        elif "terminations" in rows or "valids" in rows:
            cut = cut | (flag & ("valids" not in rows))
        elif "masks" in rows and np.any(flag == rows["masks"]):
            cut = cut | flag
        elif _is_time_limit(rows, name, names[name]):
            ends, cut = ends & ~flag, flag
        else:
            ends = ends | flag
    return ends, cut & ~ends


def _is_time_limit(rows: Columns, usual: str, name: str) -> bool:
    """Whether a flag with no other beside it follows the clock, as OGBench's does, or the state."""
    flag, then = rows[usual], rows.get("next_observations")
    if not flag.any():
        return False
    now, after = flat_pair(rows["observations"], rows["observations"] if then is None else then)
    here, there = codes(now), codes(after)
    gap = 1 if then is None else stride(here, there, ~flag)
    if gap is None:
        return False
    lanes = (np.flatnonzero(flag[first::gap]) for first in range(gap))
    lengths = np.concatenate([np.diff(lane, prepend=-1) for lane in lanes])
    even = lengths.min() == lengths.max() > 1 and (then is None or len(lengths) > 1)
    steps = codes(here, rows["actions"], there)
    if recur(now) and not np.isin(steps[flag], steps[~flag]).any():
        # These steps always end. If they lead nowhere and pay nothing, both readings agree.
        return even and then is None and not np.any(rows.get("rewards", 0) * flag)
    if even:
        return True
    longest = lengths == lengths.max()
    piled = 2 * longest.sum() - np.sum(lengths > 0.8 * lengths.max()) >= _LEAST_PILE
    if piled and lengths.max() > 1:
        raise ValueError(
            f"{name!r} is set at step {lengths.max():,} of {longest.sum():,} episodes and never "
            "later, so it seems to mark time limits as well as endings. Add truncations, or if "
            f"all are endings, pass columns={{{name!r}: 'terminations'}}."
        )
    if usual == "terminals" and then is None and "masks" not in rows:
        raise ValueError(
            f"{name!r} may mark endings, as in D4RL, or only where the recording was cut, as in "
            f"OGBench. Pass columns={{{name!r}: 'terminations'}} or {{{name!r}: 'truncations'}}."
        )
    return False


def _rows(given: Mapping[str, Any], names: dict[str, str]) -> Columns:
    """Checked arrays, with the two leading axes of a vector environment's log as one."""
    rows = {
        usual: _joined(x, names[usual]) if "observations" in usual else _numbers(x, names[usual])
        for usual, x in given.items()
    }
    scalars = rows.keys() & {"rewards", *FLAGS, *COUNTERS}
    shapes = {array.shape[:2] for array in rows.values()}
    if scalars and len(shapes) == 1 and len(shape := shapes.pop()) == 2:
        if min(shape) > 1 and "next_observations" not in rows:
            raise ValueError(
                f"Its arrays begin with the axes {shape}, and either could be time. Add "
                "next_observations, or lay the episodes end to end."
            )
        rows = {usual: x.reshape(-1, *x.shape[2:]) for usual, x in rows.items()}
    if not (length := len(rows["observations"])):
        raise ValueError("It holds no transitions.")
    for usual, array in rows.items():
        if len(array) != length or (usual in scalars and array.size != length):
            raise ValueError(
                f"{names[usual]} and {names['observations']} differ in length; each needs a row "
                f"for each step. Their shapes are {array.shape} and {rows['observations'].shape}."
            )
        rows[usual] = array = array.ravel() if usual in scalars else array
        if usual in FLAGS:
            message = f"{names[usual]} at {{place}} is {{value}}; it must be 0 or 1."
            refuse((array != 0) & (array != 1), array, message, ("row",))
            rows[usual] = array != 0
    rows["actions"] = _actions(rows["actions"])
    return rows


def _numbers(value: Any, name: str) -> np.ndarray:
    return np.atleast_1d(as_array(value, name))


def _joined(value: Any, name: str) -> np.ndarray:
    """Observations as one array. Of a goal-conditioned task's, that is where the agent got to."""
    if isinstance(value, Mapping) and "achieved_goal" in value:
        return _joined(value["achieved_goal"], f"{name}['achieved_goal']")
    if not isinstance(value, Mapping | tuple):
        return _numbers(value, name)
    items = value.items() if isinstance(value, Mapping) else enumerate(value)
    parts = [_joined(part, f"{name}[{key!r}]") for key, part in items]
    if len({len(part) for part in parts}) != 1:
        raise ValueError(f"The parts of {name} differ in length; each needs a row for each step.")
    return np.hstack([part.reshape(len(part), -1) for part in parts])


def _actions(given: np.ndarray) -> np.ndarray:
    """Numbers, or vectors of floats."""
    whole = given.dtype.kind != "f" or (given.ndim == 1 and np.all(given % 1 == 0))
    if whole and given.size == len(given) and given.min() >= 0:
        return given.ravel() if given.dtype.kind in "iu" else given.ravel().astype(int)
    return given.reshape(len(given), -1).astype(np.result_type(given, np.float32), copy=False)


def _from_episode(episode: Any) -> tuple[np.ndarray, ...]:
    """Minari keeps the last observation too, so a time limit needs no flag."""
    seen, actions = (_joined(getattr(episode, x), x) for x in ("observations", "actions"))
    return seen[:-1], actions, episode.rewards, seen[1:], episode.terminations


def _steps(rows: Columns, then: np.ndarray, ends: Flags) -> Transitions:
    return Transitions(rows["observations"], rows["actions"], rows.get("rewards"), then, ends)


def _without(data: Transitions, rows: np.ndarray) -> Transitions:
    kept = np.ones(len(data), bool)
    kept[rows] = False
    if not kept.any():
        raise ValueError("It holds no transitions, since no row leads to another.")
    return data if kept.all() else data[kept]
