"""Telling whether observations recur, and numbering those that do."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Int, Real, UInt64

from hodojax._runtime.arrays import first_index
from hodojax._runtime.memory import block_size

Codes = UInt64[np.ndarray, " n"]

_MOST_SINGLE = 1 / 3
"""The share of rows that are alone of their kind estimates the chance of a new kind."""
_FEW = 1024
_ROUNDING = 4e-6
"""Of the largest value: what some dozens of sums in float32 may leave between equal ones."""


class States(NamedTuple):
    now: Int[np.ndarray, " n"]
    then: Int[np.ndarray, " n"]
    observations: Real[np.ndarray, "states numbers"]


def flat_pair(now: np.ndarray, then: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Observations and next ones as finite rows of one dtype, the narrower if both are floats."""
    dtype = np.result_type(now, then)
    if now.dtype.kind == then.dtype.kind == "f":
        dtype = min(now.dtype, then.dtype, key=lambda each: each.itemsize)
    now, then = (x.reshape(len(x), -1).astype(dtype, copy=False) for x in (now, then))
    for rows in (now, then) if dtype.kind == "f" else ():
        if not np.isfinite(rows).all():
            row = first_index(~np.isfinite(rows))[0]
            raise ValueError(f"The observation at transition {row} is not finite.")
    return now, then


def codes(*columns: np.ndarray) -> Codes:
    """A number for each row. Two rows that differ share one with a chance below 2⁻⁵⁶."""
    found, rng = np.zeros(len(columns[0]), np.uint64), np.random.default_rng(0)
    for column in columns:
        weights = rng.integers(2**64, size=column[:1].nbytes, dtype=np.uint64)
        size = block_size(weights.nbytes, len(column) or 1)
        for first in range(0, len(column), size):
            block = np.ascontiguousarray(column[first : first + size] + column.dtype.type(0))
            found[first : first + size] += block.reshape(len(block), -1).view(np.uint8) @ weights
    return found


def single_share(found: Codes) -> float:
    """The share of the codes that occur only once."""
    return np.count_nonzero(np.unique(found, return_counts=True)[1] == 1) / max(len(found), 1)


def recur(rows: np.ndarray) -> bool:
    """Whether these are draws from a finite set, as whole numbers are taken to be if few."""
    small = len(rows) <= _FEW or rows[0].size <= 2
    if small and not (rows[:_FEW] % 1).any() and not (rows % 1).any():
        return True
    return single_share(codes(rows)) <= _MOST_SINGLE


def distinct(now: np.ndarray, then: np.ndarray) -> States:
    """The distinct rows in lexical order, or in that of the 1 if they are one-hot."""
    _, first, which = np.unique(np.r_[codes(now), codes(then)], True, True)
    rows = np.where((first < len(now))[:, None], now[first % len(now)], then[first % len(now)])
    keys = _without_rounding(rows) if rows.dtype.kind == "f" else rows
    if rows.shape[1] > 2 and np.all(np.count_nonzero(rows, axis=1) == 1) and np.all(rows >= 0):
        keys = np.c_[rows.argmax(1), keys.max(1)]
    _, kept, number = np.unique(keys, True, True, axis=0)
    here, there = np.split(number.ravel()[which], 2)
    return States(here, there, rows[kept])


def _without_rounding(rows: np.ndarray) -> Int[np.ndarray, "n numbers"]:
    """The rank of each number in its column, where those that differ by rounding share one."""
    order = np.argsort(rows, 0)
    rising = np.take_along_axis(rows, order, 0).astype(float)
    gaps = np.diff(rising, axis=0, prepend=rising[:1])
    tolerance = np.minimum(_ROUNDING * abs(rising).max(0), 1e-3 * gaps.max(0))
    ranks = np.empty(rows.shape, int)
    np.put_along_axis(ranks, order, np.cumsum(gaps > tolerance, 0), 0)
    return ranks
