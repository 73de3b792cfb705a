"""The least stress in each geometry, by running a list of attempts."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from hodojax._numerics.loops import choose, when
from hodojax._numerics.spectra import Matrix
from hodojax._runtime import twins
from hodojax.geometry import evidence
from hodojax.geometry.attempts import FLAT, HYPERBOLIC, TREE, Attempt, attempts
from hodojax.geometry.profile import interval
from hodojax.geometry.scaling import place
from hodojax.geometry.stress import ROUNDEST, Lowered, lower, lowered, steepest, stress_noise, tiled
from hodojax.geometry.trees import GENTLE, SHEER, tree_squares

SAMPLE = 256
"""How many points choose among the minima, and give the width of K's interval."""


class Refined(NamedTuple):
    """The fits in the slots FLAT, HYPERBOLIC and SPHERICAL. One whose K is 0 is the flat fit."""

    points: Float[Array, "3 n dim"]
    curvature: Float[Array, "3"]
    stress: Float[Array, "3"]
    is_tree: Bool[Array, ""]  # A tree fits best, and the hyperbolic fit is at `STEEP`.
    solved: Bool[Array, ""]
    interval: Float[Array, "2"] | None = None


class Plan(NamedTuple):
    shuffle: Int[np.ndarray, " n"]
    table: Float[np.ndarray, "attempts fields"]
    shakes: Float[np.ndarray, "attempts side dim"]


def refine(distances: Matrix, dim: int, curved: tuple[int, ...], profiled: bool) -> Refined:
    """Search flat space and the `curved` slots, for distances whose largest is 1. No derivative."""
    size, dtype, rng = len(distances), distances.dtype, np.random.default_rng(0)
    side = min(size, max(SAMPLE, 4 * dim))
    table = np.array(attempts(curved, size, side, dim, dtype), dtype)
    shakes = rng.normal(size=(len(table), side, dim)).astype(dtype)
    shakes -= shakes.mean(1, keepdims=True)
    plan = Plan(rng.permutation(size).astype(np.int32), table, shakes)
    distances = lax.stop_gradient(distances)
    found = twins.twin(partial(search, plan), partial(natively, plan), distances)
    if not profiled:
        return found
    chosen = jnp.argsort(distances.sum(1))[plan.shuffle[:side]]
    sample, k = distances[chosen][:, chosen], found.curvature
    bounds = np.array([[0, steepest(dtype), 0], [0, 0, ROUNDEST]], dtype)
    low, high = jnp.where(found.is_tree & (np.arange(3) == HYPERBOLIC), k, bounds)
    settle = partial(lowered, sample, tol=1e-7, limit=1000 if size > side else 1)
    fits = jax.vmap(settle)(found.points[:, chosen], k, (low, high))
    best = jnp.where(found.is_tree, HYPERBOLIC, jnp.argmin(found.stress))
    ends = interval(sample, fits, best, tree_squares(sample) if dim > 1 else None, found.is_tree)
    # The sample's interval is carried along as K settles on all the points.
    return found._replace(interval=ends + (k - fits.curvature)[best])


def natively(plan: Plan, distances: Matrix) -> Refined:
    """`search`, by `_kernels/refine.cc`."""
    (_, side, dim), dtype = plan.shakes.shape, distances.dtype
    constants = stress_noise(dtype), GENTLE, SHEER, evidence.quantile(side, dim)
    results = [jax.ShapeDtypeStruct(shape, dtype) for shape in ((3, len(distances), dim), (8,))]
    points, x = twins.call("hodojax_refine", results)(distances, *plan, np.array(constants, dtype))
    return Refined(points, x[:3], x[3:6], x[6] != 0, x[7] != 0)


def search(plan: Plan, distances: Matrix) -> Refined:
    (_, side, dim), size, dtype = plan.shakes.shape, len(distances), distances.dtype
    kinds = Attempt(*plan.table.T)
    curved = np.any(kinds.slot)
    # The shuffle depends on the points' mean distances, and not on the order that they came in.
    order = jnp.argsort(distances.sum(1))[plan.shuffle]
    tiles = tiled(distances, order, side)
    sample = jnp.maximum(tiles.distances[0], 0)
    total = jnp.maximum(jnp.sum(sample**2), 1)
    exact = stress_noise(dtype) ** 2 * total
    tree = tree_squares(sample) if TREE in np.asarray(kinds.needed) and size > 3 else None
    # A point outside the sample starts where its nearest neighbour in the sample lies.
    seats, padded = jnp.arange(side), jnp.pad(order, (0, tiles.padded - size))
    if size > side:
        nearest = distances[order[:side]].argmin(0)[order[side:]]
        seats = jnp.concatenate([seats, nearest, np.zeros(tiles.padded - size, int)])

    def attempt(state: tuple[Lowered, Array], item: tuple) -> tuple:
        (fits, is_tree), row, shake = state, Attempt(*item[0]), item[1]
        best, slot = jnp.argmin(fits.total[:3]), jnp.int32(row.slot)
        source = jnp.int32(row.source)
        before = fits.curvature[source]
        squares = fits.squares[:, :side]
        if tree is not None:
            rivals = squares[best], squares[FLAT]
            wins = evidence.tree_wins(tree, *rivals, fits.curvature[best], total, dim)
            is_tree = jnp.where(row.needed == TREE, wins, is_tree)
        close = (before < -30) & (4 * jnp.sqrt(fits.total[source] / total) < abs(row.times - 1))
        needs = jnp.stack([True, fits.total[FLAT] > exact, before != 0, close, is_tree])
        curvature = row.times * before + row.plus

        def run(fits: Lowered) -> Lowered:
            starts = [
                lambda: (fits.points[source, :side] + row.shake * shake)[seats],
                lambda: place(sample, dim, curvature if curved else None, ties=False).points[seats],
            ]
            if size > side:
                starts.append(lambda: place(distances, dim, None, ties=False).points[padded])
            points = lax.switch(jnp.int32(row.classical * (1 + row.whole)), starts)
            free = (row.low < row.high) & ~(is_tree & (slot == HYPERBOLIC))
            low, high = (jnp.where(free, end, curvature) for end in (row.low, row.high))
            bounds = (low, high) if curved else None
            found = lower(tiles, points, curvature, bounds, row.whole != 0, row.tol, row.limit)
            kept = (row.forced != 0) | (found.total < fits.total[slot] - exact / 16)
            return choose(kept, jax.tree.map(lambda a, b: a.at[slot].set(b), fits, found), fits)

        return (when(needs[jnp.int32(row.needed)], run, fits), is_tree), None

    zeros = jnp.zeros((3, tiles.padded, dim), dtype)
    none = Lowered(zeros, zeros[:, 0, 0], zeros[..., 0], zeros[:, 0, 0] + np.inf, zeros[:, 0, 0])
    fits, is_tree = lax.scan(attempt, (none, jnp.asarray(False)), (plan.table, plan.shakes))[0]
    fits = jax.tree.map(lambda x: x[jnp.where(fits.curvature[:3] == 0, FLAT, np.arange(3))], fits)
    stress = jnp.sqrt(fits.total / jnp.maximum(jnp.sum(distances**2), 1))
    points = jnp.zeros((3, size, dim), dtype).at[:, order].set(fits.points[:, :size])
    solved = (fits.gain < 1e-3).all() & (stress[FLAT] < jnp.inf)
    return Refined(points, fits.curvature, stress, is_tree, solved)
