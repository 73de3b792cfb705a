"""The interval for K, by profiling: the points are fitted anew at each K that is tried."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Scalar

from hodojax._numerics.loops import choose, iterate
from hodojax._numerics.search import Trial
from hodojax._numerics.spectra import Matrix, Vector
from hodojax.geometry.evidence import excess, has_errors, slack
from hodojax.geometry.spaces import Points
from hodojax.geometry.stress import MOST_STEPS, ROUNDEST, Lowered, lower, steepest, stress_noise
from hodojax.geometry.trees import SHEER

_ROUNDS = 10


class _Walk(NamedTuple):
    """A search for one end. It counts K outwards, so that both ends look alike."""

    points: Points  # The fit at `inside`.
    inside: Scalar  # The furthest K that the evidence allows,
    outside: Scalar  # and the nearest that it rules out.
    last: Trial
    next: Scalar
    done: Bool[Array, ""]


def interval(
    distances: Matrix, fits: Lowered, slot: Scalar, tree: Vector | None, is_tree: Bool[Array, ""]
) -> Float[Array, "2"]:
    """The least and the greatest K whose fit is not clearly worse than the best, at 95%.

    Args:
        fits: the least stress in each geometry, flat space first. The best is in this `slot`.
        tree: each point's squared errors in a tree, which stands for K = −∞.
        is_tree: no finite K is the best, and the fit in `slot` only stands for a steep space.
    """
    size, dim = fits.points.shape[1:]
    total = jnp.maximum(jnp.sum(distances**2), 1)
    best, rivals = fits.squares[slot], fits.squares
    if tree is not None:
        best = jnp.where(is_tree & (tree.sum() < best.sum()), tree, best)
        rivals = jnp.concatenate([rivals, tree[None]])
    judge = partial(excess, best, slack=slack(best, fits.points[0], total), dim=dim)
    found = jax.vmap(judge)(rivals)
    allowed = (found[:3] <= 1) | (np.arange(3) == slot)
    stress = jnp.sqrt(best.sum() / total) + stress_noise(total.dtype)

    def end(way: Scalar, bound: Scalar) -> Scalar:
        """The end on one side, which is infinite if it is not short of `bound`."""
        # The stress may have several valleys, so the walk starts from the outermost.
        first = jnp.argmax(jnp.where(allowed, way * fits.curvature, -jnp.inf))
        x, f = way * fits.curvature[first], found[first]
        stride = 700 / size * stress * (1 + jnp.maximum(-fits.curvature[first], 0) / 30)
        outside = jnp.where(x < 0, 0, jnp.inf)  # If flat space lies ahead, it was ruled out.
        ahead = jnp.where(f > 1, x, jnp.minimum(x + stride, (x + outside) / 2))
        walk = _Walk(fits.points[first], x, outside, Trial(x, f), ahead, (f > 1) | (x >= bound))

        def attempt(points: Points, x: Scalar, skip: Bool[Array, ""]) -> tuple[Points, Scalar]:
            k = way * x
            fit = lower(distances, points, k, (k, k), 1e-6, jnp.where(skip, 0, MOST_STEPS))
            return fit.points, judge(fit.squares)

        walk = iterate(partial(_advance, attempt, bound), walk, _ROUNDS)[0]
        # An unfinished walk gives the nearest K that it ruled out, and stays short of flat space.
        x = jnp.where(walk.done | (walk.outside == 0), walk.next, walk.outside)
        return way * jnp.where(x < bound, x, jnp.inf)

    floor = jnp.where(has_errors(best.sum(), total), SHEER, 0.95 * steepest(total.dtype))
    floor = jnp.where(is_tree | (found[3:] <= 1).any(), jnp.inf, floor)
    return jax.vmap(end)(jnp.array([-1, 1], total.dtype), jnp.stack([-floor, ROUNDEST]))


def _advance(attempt: Callable, bound: Scalar, walk: _Walk) -> tuple[_Walk, Bool[Array, ""]]:
    """One step of the secant method, which bisects if it would leave the bracket."""
    x = jnp.minimum(walk.next, bound)
    points, f = attempt(walk.points, x, walk.done)
    allowed, ruled_out = (points, x, walk.outside), (walk.points, walk.inside, x)
    points, inside, outside = choose(f <= 1, allowed, ruled_out)
    stride = x - walk.last.x
    guess, furthest = x + stride * (1 - f) / (f - walk.last.f), x + 4 * abs(stride)
    done = (abs(f - 1) < 0.02) | (inside == bound)
    safe = (guess >= inside) & (guess < jnp.minimum(outside, furthest))
    otherwise = jnp.where(done, x, jnp.minimum(furthest, (inside + outside) / 2))
    ahead = _Walk(points, inside, outside, Trial(x, f), jnp.where(safe, guess, otherwise), done)
    walk = choose(walk.done, walk, ahead)
    return walk, walk.done
