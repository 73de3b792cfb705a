"""Cutting a grid of points into blocks that fit a memory budget."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from jax.extend import core

Region = tuple[slice, ...]


def working_bytes(jaxpr: core.Jaxpr) -> int:
    """The most memory that a program holds at once if nothing is fused, so seldom too little."""
    last_use = {v: i for i, eqn in enumerate(jaxpr.eqns) for v in _variables(eqn.invars)}
    last_use |= dict.fromkeys(_variables(jaxpr.outvars), len(jaxpr.eqns))
    live: dict[Any, int] = {}
    peak = 0
    for i, eqn in enumerate(jaxpr.eqns):
        inner = max(map(working_bytes, core.jaxprs_in_params(eqn.params)), default=0)
        made = {v: _bytes(v.aval) for v in eqn.outvars}
        peak = max(peak, sum(live.values()) + sum(made.values()) + inner)
        live = {v: size for v, size in (live | made).items() if last_use.get(v, 0) > i}
    return peak


def block_shape(grid: tuple[int, ...], most: int) -> tuple[int, ...]:
    """A box of at most `most` points that tiles the grid with little to spare."""
    shape = []
    for length in reversed(grid):
        pieces = -(-length // max(most, 1))
        shape.append(-(-length // pieces))
        most //= shape[-1]
    return tuple(reversed(shape))


def regions(grid: tuple[int, ...], block: tuple[int, ...], start: int = 0) -> Iterator[Region]:
    """The blocks in order, from the one numbered `start`."""
    counts = [-(-length // size) for length, size in zip(grid, block, strict=True)]
    for number in range(start, math.prod(counts)):
        corner = np.unravel_index(number, counts)
        yield tuple(
            slice(int(i) * size, min((int(i) + 1) * size, length))
            for i, size, length in zip(corner, block, grid, strict=True)
        )


def extent(region: Region) -> tuple[int, ...]:
    return tuple(part.stop - part.start for part in region)


def _variables(atoms: Any) -> list[Any]:
    return [atom for atom in atoms if not isinstance(atom, core.Literal)]


def _bytes(aval: Any) -> int:
    return math.prod(aval.shape) * aval.dtype.itemsize if hasattr(aval, "shape") else 0
