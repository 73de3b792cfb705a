"""Finding the resets in the log of an environment that resets itself.

Such a log is one unbroken chain of observations, so some link near each episode's end is no step.
Gymnasium's vector environments spend the row after the last on it, which ignores its action and
pays 0. Others reset within the last row, whose next observation is then the new start.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from hodojax.experience.states import Codes, codes, flat_pair, recur, single_share
from hodojax.experience.transitions import Transitions

Flags = Bool[np.ndarray, " n"]
Rows = Int[np.ndarray, " some"]

_MOST_ENVS, _PROBED = 8192, 2048
_MOSTLY = 0.9


class Resets(NamedTuple):
    own_rows: Rows  # Those that hold nothing but a reset.
    last_rows: Rows  # Those cut by a time limit whose next observation is a start.


def stride(now: Codes, then: Codes, goes_on: Flags) -> int | None:
    """How many rows later each episode goes on, if the rows are in order."""
    rows = np.flatnonzero(goes_on)[:_PROBED]
    for gap in range(1, min(len(now) // 2, _MOST_ENVS) + 1):
        rows = rows[rows + gap < len(now)]
        if len(rows) and np.mean(then[rows] == now[rows + gap]) > _MOSTLY:
            return gap
    return None


def find_resets(data: Transitions, cut: Flags) -> Resets:
    """Those of concrete steps, of which some are `cut` by a time limit."""
    none, last = np.zeros(0, int), data.terminals | cut
    if last.sum() < 2:
        return Resets(none, none)
    now, then = flat_pair(data.observations, data.next_observations)
    here, there = codes(now), codes(then)
    gap = stride(here, there, ~last) or len(data)
    ends = np.flatnonzero(last[:-gap])
    linked = ends[there[ends] == here[ends + gap]]
    if len(linked) < max(_MOSTLY * len(ends), 2):
        return Resets(none, none)

    after, cuts = linked + gap, linked[~data.terminals[linked]]
    ordinary = ~last
    ordinary[after] = False
    if not ordinary.any():
        return Resets(none, none)
    if recur(now):
        steps = codes(here, data.actions, there)
        odd, usual = ~np.isin(steps, steps[ordinary]), single_share(steps[ordinary])
    else:
        lengths = np.linalg.norm(then - now.astype(np.float32), axis=1)
        odd, usual = lengths > np.quantile(lengths[ordinary], _MOSTLY), 1 - _MOSTLY

    # Where the log began shows what a start looks like.
    from_start, to_start = (np.isin(x[after], here[:gap]) for x in (here, there))
    idle = not (data.rewards[after].any() or last[after].any())
    begun = from_start.all() or from_start[data.terminals[linked]].any()
    strange = odd[after].mean() > max(usual + 0.3, odd[cuts].mean() if len(cuts) else 0)
    if idle and not begun and (to_start.all() or strange):
        return Resets(after, none)
    within = from_start.all() or odd[cuts].sum() > usual * len(cuts)
    return Resets(none, np.flatnonzero(cut & within))
