"""The list of attempts at least stress, for distances whose largest is 1.

Stress has local minima. Each attempt takes a start, lowers its stress, and replaces the fit in one
slot if it does better. All but the last look at a sample of the points. The list is data for one
loop, so each part of the work is compiled once, and the native kernel runs the same list.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from hodojax._runtime.arrays import epsilon
from hodojax.geometry.stress import ROUNDEST, steepest
from hodojax.geometry.trees import STEEP

FLAT, HYPERBOLIC, SPHERICAL = range(3)

ALWAYS, INEXACT, CURVED, CLOSE, TREE = range(5)
"""When an attempt is needed: the flat fit has errors; the source is curved; the source is steep and
K's step may be what limits it; or a tree fits best."""

_MOST_STEPS = 1000


class Attempt(NamedTuple):
    source: float
    slot: float
    needed: float = ALWAYS
    classical: float = False  # Start from classical scaling, and not from the source's points.
    shake: float = 0  # How far to move the points at random first.
    times: float = 1  # K starts at `times` the source's, `plus` this.
    plus: float = 0
    low: float = 0  # K moves between these, unless they are equal.
    high: float = 0
    forced: float = False  # The result replaces the slot's fit even if it is worse.
    whole: float = False  # All points take part.
    tol: float = 1e-5
    limit: float = 200


def attempts(
    curved: tuple[int, ...], size: int, side: int, dim: int, dtype: np.dtype
) -> list[Attempt]:
    """For flat space and the `curved` slots, on `size` points of which `side` are the sample."""

    def free(source: int, slot: int, needed: int = ALWAYS, **how: float) -> Attempt:
        low, high = [(0, 0), (steepest(dtype), 0), (0, ROUNDEST)][slot]
        return Attempt(source, slot, needed, low=low, high=high, **how)

    def each(**how: float) -> list[Attempt]:
        return [free(s, s, CURVED if s else ALWAYS, **how) for s in (FLAT, *curved)]

    classical = partial(Attempt, classical=True, limit=1)
    plan = [classical(FLAT, FLAT)]
    if SPHERICAL in curved:  # Errors can make the largest distance exceed half a great circle.
        turns = 0.5, 0.75, 0.9, 1, 1.12, 1.25
        plan += [classical(FLAT, SPHERICAL, plus=(np.pi * turn) ** 2) for turn in turns]
    if HYPERBOLIC in curved:  # Points hardly move in a steep space, so there K is bisected too.
        plan += [classical(FLAT, HYPERBOLIC, plus=-9 * 2.5**k) for k in range(8)]
        factors = (2.5 ** (sign / 2**k) for k in range(1, 15) for sign in (1, -1))
        plan += [classical(HYPERBOLIC, HYPERBOLIC, CLOSE, times=factor) for factor in factors]

    # Each geometry starts from the others' best too, so that none wins by a luckier start.
    plan += each()
    shakes = np.resize([1.0, 0.3, 0.15, 0.1], min(12_000 // (side * dim) + 1, 256))
    plan += [
        free(s, s, CURVED, shake=x / 2) for s in curved for x in shakes[: min(len(shakes) // 4, 12)]
    ]
    plan += [Attempt(slot, FLAT, INEXACT, times=0) for slot in curved]
    plan += [Attempt(FLAT, FLAT, INEXACT, shake=shake) for shake in shakes]
    plan += [free(FLAT, slot, INEXACT, tol=1e-7) for slot in curved]
    plan += each(forced=True, tol=epsilon(dtype), limit=_MOST_STEPS)

    fixed = partial(Attempt, forced=True, limit=_MOST_STEPS)
    if HYPERBOLIC in curved and dim > 1:  # A hyperbolic line has no room for branches.
        plan += [fixed(HYPERBOLIC, HYPERBOLIC, TREE, times=0, plus=STEEP)]
    if size > side:
        whole = {"whole": True, "tol": 1e-6, "limit": _MOST_STEPS}
        plan += each(forced=True, **whole)
        plan += [Attempt(FLAT, FLAT, INEXACT, classical=True, **whole)]
    return plan
