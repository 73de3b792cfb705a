"""Lowering the stress of points, and of their curvature with them.

The pairs are taken in square tiles of the lower triangle, which stay in the cache. The first tile
alone is a sample of the points, so one compiled loop serves both the sample and the whole.
"""

from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int, Scalar, ScalarLike

from hodojax._numerics.descent import Point, descend
from hodojax._numerics.spectra import Matrix, Vector, matmul
from hodojax._runtime import twins
from hodojax._runtime.arrays import epsilon, sum_last
from hodojax.geometry.spaces import Chart, Pairs, Points, arcs, bend, chart, root, slant

T = TypeVar("T")

ROUNDEST = (3 * np.pi) ** 2
"""The greatest K that is tried."""


class Tiles(NamedTuple):
    """Distances among `size` points. Past those, and on the diagonal, the entries are −1."""

    distances: Float[Array, "tiles side side"]
    size: int

    @property
    def side(self) -> int:
        return self.distances.shape[-1]

    @property
    def padded(self) -> int:
        return -(-self.size // self.side) * self.side

    @property
    def corners(self) -> Int[np.ndarray, "tiles 2"]:
        return _corners(self.size, self.side)


class Pull(NamedTuple):
    """Sums over each point's pairs. The derivatives are those of half the squared errors."""

    squares: Vector
    by_y: Points
    by_log_a: Vector
    by_curvature: Vector
    stiffness: Vector  # A bound on the second derivative by y.


class Lowered(NamedTuple):
    points: Points
    curvature: Scalar
    squares: Vector  # Of each point's errors.
    total: Scalar  # Their sum.
    gain: Scalar  # If the steps ran out, the share of it that the last few removed.


def steepest(dtype: np.dtype) -> float:
    """The K below which cosh √−K leaves the dtype's range."""
    return -((0.9 * float(np.log(np.finfo(dtype).max))) ** 2)


def stress_noise(dtype: np.dtype) -> float:
    """A difference in stress that rounding alone can make."""
    return 32 * epsilon(dtype)


def stress_of(realised: Pairs, distances: Pairs) -> Scalar:
    """‖realised − distances‖ / ‖distances‖, for distances whose largest is 1 or 0."""
    return root(squared_stress(realised, distances))


def squared_stress(realised: Pairs, distances: Pairs) -> Scalar:
    return jnp.sum((realised - distances) ** 2) / jnp.maximum(jnp.sum(distances**2), 1)


def tiled(distances: Matrix, order: Int[Array, " n"], side: int) -> Tiles:
    """The distances between the points in this order."""
    size = len(order)
    rows, columns = _corners(size, side).T[..., None] + np.arange(side, dtype=np.int32)
    first, second = (order[np.minimum(index, size - 1)] for index in (rows, columns))
    rows, columns = jnp.asarray(rows)[:, :, None], jnp.asarray(columns)[:, None]
    found = distances.at[first[:, :, None], second[:, None]].get(mode="promise_in_bounds")
    return Tiles(jnp.where((rows < size) & (columns < size) & (rows != columns), found, -1), size)


def pulls(
    rows: Chart, columns: Chart, curvature: Scalar | None, distances: Pairs
) -> tuple[Pull, Pull]:
    """What the pairs between two sets of points do to each set. Negative distances are left out."""
    arc = arcs(rows, columns, curvature)
    error = jnp.where(distances < 0, 0, arc.length - distances)
    apart = (distances >= 0) & (arc.gap > epsilon(error.dtype) ** 2) & (arc.chord > _near(error))
    rate = jnp.where(apart, 1 / arc.gap, 0)
    force = error * slant(arc)
    spring = force * rate * rate

    def pull(own: Chart, other: Chart, axis: int) -> Pull:
        ends = jnp.column_stack([other.y, jnp.ones_like(other.a)])
        sums = matmul(spring, ends) if axis else matmul(ends.T, spring).T
        squares, by_y = (error**2).sum(axis), own.y * sums[:, -1:] - sums[:, :-1]
        if curvature is None:
            return Pull(squares, by_y, *[jnp.zeros_like(squares)] * 3)
        terms = force, error * bend(arc, curvature), (slant(arc) * rate) ** 2
        return Pull(squares, by_y, *(term.sum(axis) for term in terms))

    return pull(rows, columns, 1), pull(columns, rows, 0)


def across(points: Points, at: Chart, pull: Pull, count: ScalarLike) -> Vector:
    """How much further a step should go across a point's radius than along it."""
    radius = sum_last(points**2)
    stretch = jnp.where(radius > 0, sum_last(at.y**2) / radius, 1)
    return 1 / jnp.maximum(
        stretch * jnp.minimum(pull.stiffness / count, at.a**4), 0.06 / (1 + at.a**8)
    )


def scaled_across(points: Points, vector: Points, factor: Vector) -> Points:
    """`vector` with its part across each point's radius multiplied by `factor`."""
    radius = jnp.maximum(sum_last(points**2), jnp.finfo(points.dtype).tiny)
    along = points * (sum_last(points * vector) / radius)[:, None]
    return along + factor[:, None] * (vector - along)


def lowered(
    distances: Matrix,
    points: Points,
    curvature: Scalar,
    bounds: tuple[Scalar, Scalar],
    tol: ScalarLike,
    limit: ScalarLike,
) -> Lowered:
    """`lower` on all of the points, by its twin in `_kernels/refine.cc` where that can run."""

    def defined(distances: Matrix, points: Points, given: Vector) -> Lowered:
        tiles = tiled(distances, jnp.arange(len(points)), len(points))
        return lower(tiles, points, given[0], (given[1], given[2]), False, given[3], given[4])

    def natively(distances: Matrix, points: Points, given: Vector) -> Lowered:
        shapes = points.shape, (), points.shape[:1], (), ()
        results = [jax.ShapeDtypeStruct(shape, points.dtype) for shape in shapes]
        return Lowered(*twins.call("hodojax_lower", results)(distances, points, given))

    given = jnp.array([curvature, *bounds, tol, limit], points.dtype)
    return twins.twin(defined, natively, distances, points, given)


def lower(
    tiles: Tiles,
    points: Points,
    curvature: Scalar,
    bounds: tuple[Scalar, Scalar] | None,
    whole: ScalarLike,
    tol: ScalarLike,
    limit: ScalarLike,
) -> Lowered:
    """Move the points, and K within its bounds, until a step gains less than the share `tol`.

    Without bounds the space is flat. Unless `whole`, only the points of the first tile move.
    """
    count = jnp.where(whole, tiles.size, tiles.side).astype(points.dtype)

    def split(x: Vector) -> Points:
        return x[:-1].reshape(points.shape[::-1]).T

    def join(points: Points, curvature: ScalarLike) -> Vector:
        return jnp.append(points.T.ravel(), curvature)

    def evaluate(x: Vector) -> Point:
        points = split(x)
        if bounds is None:
            pull = _pull(tiles, chart(points, None), None, whole)
            return Point(
                x, pull.squares.sum() / 4, join(pull.by_y, 0), (pull.squares, pull.stiffness)
            )
        curvature = jnp.clip(x[-1], *bounds)
        at, back = jax.vjp(chart, points, curvature)
        pull = _pull(tiles, at, curvature, whole)
        by_points, slope = back(Chart(pull.by_y, pull.by_log_a / at.a))
        slope += pull.by_curvature.sum() / 2
        held = jnp.where(slope > 0, curvature <= bounds[0], curvature >= bounds[1])
        gradient = join(by_points, jnp.where(held, 0, slope))
        extra = pull.squares, across(points, at, pull, count)
        return Point(x.at[-1].set(curvature), pull.squares.sum() / 4, gradient, extra)

    def precondition(point: Point, vector: Vector) -> Vector:
        if bounds is None:
            return vector * (1.5 / count)
        moved = scaled_across(split(point.x), split(vector), point.extra[1])
        # Distances change by about 0.005 for each unit of K, and by less in a steep space.
        ease = (
            4e4 / count * (1 + jnp.maximum(-point.x[-1], 0) / 30) ** 3 * (point.gradient[-1] != 0)
        )
        return join(moved, ease * vector[-1]) * (1.5 / count)

    def enough(value: Scalar) -> Scalar:
        rounding = epsilon(value.dtype) * count / 8
        return tol * value + rounding * (jnp.sqrt(value) / count + rounding)

    x, zeros = join(points, curvature), jnp.zeros_like(points[:, 0])
    start = Point(x, jnp.asarray(jnp.inf, x.dtype), jnp.zeros_like(x), (zeros, zeros))
    end, gain = descend(evaluate, precondition, start, enough, limit)
    return Lowered(
        split(end.x),
        end.x[-1],
        end.extra[0],
        4 * end.value,
        jnp.where(gain > enough(end.value), gain / end.value, 0),
    )


def _near(like: Array) -> float:
    """Points that are this close have no direction between them that rounding would not swamp."""
    return 8 * epsilon(like.dtype)


def _corners(size: int, side: int) -> Int[np.ndarray, "tiles 2"]:
    return (np.transpose(np.tril_indices(-(-size // side))) * side).astype(np.int32)


def _pull(tiles: Tiles, at: Chart, curvature: Scalar | None, whole: ScalarLike) -> Pull:
    if len(tiles.distances) == 1:
        return pulls(at, at, curvature, tiles.distances[0])[0]

    def part(tree: T, start: Scalar) -> T:
        return jax.tree.map(lambda x: lax.dynamic_slice_in_dim(x, start, tiles.side), tree)

    def add(index: Scalar, total: Array) -> Array:
        row, column = jnp.asarray(tiles.corners)[index]
        both = pulls(part(at, row), part(at, column), curvature, tiles.distances[index])
        for start, pull, counts in zip((row, column), both, (True, row != column), strict=True):
            summed = part(total, start) + jnp.where(counts, jnp.column_stack(pull), 0)
            total = lax.dynamic_update_slice_in_dim(total, summed, start, 0)
        return total

    zero = jnp.zeros((len(at.y), at.y.shape[1] + 4), at.y.dtype)
    total = lax.fori_loop(0, jnp.where(whole, len(tiles.distances), 1), add, zero)
    return Pull(total[:, 0], total[:, 1:-3], *total[:, -3:].T)
