"""Minimising a stress over one variable: a coarse grid, then Brent's (1973) method."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp

from hodojax.core.arrays import epsilon
from hodojax.core.loops import choose, iterate

T = TypeVar("T")

_GOLDEN = (3 - 5**0.5) / 2
_STEPS = 100


class _Trial(NamedTuple):
    x: jax.Array
    f: jax.Array


class _Search(NamedTuple):
    low: jax.Array
    high: jax.Array
    best: _Trial
    second: _Trial
    third: _Trial
    last_step: jax.Array
    earlier_step: jax.Array


def minimise(
    objective: Callable[[jax.Array], tuple[jax.Array, T]], grid: jax.Array, blank: T
) -> tuple[jax.Array, T, jax.Array]:
    """Minimise a squared stress over the range of an increasing, non-negative grid.

    `objective` returns the value and a by-product shaped like `blank`. Returns the minimiser, its
    by-product and whether the search ended. Of equal values, the first that was tried wins.
    Both phases share one loop, so that the objective is compiled once.
    """

    def step(state: tuple[_Search, T, jax.Array]) -> tuple[tuple[_Search, T, jax.Array], jax.Array]:
        search, product, count = state
        scanning = count < len(grid)
        x, search = choose(
            scanning, (grid[jnp.minimum(count, len(grid) - 1)], search), _propose(search)
        )
        f, made = objective(x)
        trial = _Trial(x, jnp.where(f < jnp.inf, f, jnp.inf))
        better = trial.f < search.best.f
        low, high = grid[jnp.clip(count + jnp.array([-1, 1]), 0, len(grid) - 1)]
        centred = search._replace(low=low, high=high, best=trial, second=trial, third=trial)
        search = choose(scanning, choose(better, centred, search), _narrow(search, trial))
        width = jnp.maximum(search.high - search.best.x, search.best.x - search.low)
        done = (search.best.f == 0) | (~scanning & (width <= 2 * _tolerance(search)))
        return (search, choose(better, made, product), count + 1), done

    zero = jnp.zeros((), grid.dtype)
    none = _Trial(grid[0], zero + jnp.inf)
    start = _Search(grid[0], grid[-1], none, none, none, zero, zero), blank, jnp.int32(0)
    (search, product, _), done, _ = iterate(step, start, len(grid) + _STEPS)
    return search.best.x, product, done


def _tolerance(search: _Search) -> jax.Array:
    # Rounding blurs a squared stress by ε × stress, and so its minimiser by the root of that.
    eps = epsilon(search.low.dtype)
    return (2 * eps + jnp.sqrt(eps * jnp.sqrt(search.best.f))) * (search.best.x + 1)


def _propose(search: _Search) -> tuple[jax.Array, _Search]:
    """The vertex of the parabola through the three best trials if it is safe, else a golden cut."""
    low, high, best, second, third, last, earlier = search
    tolerance = _tolerance(search)
    r = (best.x - second.x) * (best.f - third.f)
    q = (best.x - third.x) * (best.f - second.f)
    vertex = ((best.x - second.x) * r - (best.x - third.x) * q) / (2 * (q - r))
    safe = (abs(earlier) > tolerance) & (abs(vertex) < abs(earlier) / 2)
    safe &= (best.x + vertex > low) & (best.x + vertex < high)
    larger = jnp.where(best.x - low > high - best.x, low, high) - best.x
    cramped = jnp.minimum(best.x + vertex - low, high - best.x - vertex) < 2 * tolerance
    move = jnp.where(
        safe, jnp.where(cramped, jnp.sign(larger) * tolerance, vertex), _GOLDEN * larger
    )
    x = best.x + jnp.where(abs(move) < tolerance, jnp.copysign(tolerance, move), move)
    search = search._replace(last_step=move, earlier_step=jnp.where(safe, last, larger))
    return jnp.clip(x, low, high), search


def _narrow(search: _Search, trial: _Trial) -> _Search:
    low, high, best, second, third = search[:5]
    better = trial.f < best.f
    edge = jnp.where(better, best.x, trial.x)
    cuts_low = better == (trial.x > best.x)
    is_second = (trial.f <= second.f) | (second.x == best.x)
    is_third = (trial.f <= third.f) | (third.x == best.x) | (third.x == second.x)
    return search._replace(
        low=jnp.where(cuts_low, edge, low),
        high=jnp.where(cuts_low, high, edge),
        best=choose(better, trial, best),
        second=choose(better, best, choose(is_second, trial, second)),
        third=choose(better | is_second, second, choose(is_third, trial, third)),
    )
