"""The model of some prototypes, from counts of the moves between them.

Two counts of the same behaviour never agree exactly, and the metric multiplies their difference by
up to 1/(1 − γ). So prototypes pool their counts unless a test can tell them apart.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, Scalar

from hodojax._numerics.loops import iterate
from hodojax._numerics.spectra import matmul
from hodojax.neural.clustering import Places, squared_gaps

Labels = Int[Array, " states"]

_LEAST_PER_OUTCOME = 5
"""With fewer samples than this for each outcome, a test of their frequencies is not valid."""
_LEAST_VARIANCE = 1e-6
"""Of a mean reward, in units of the range, or of a mean place. Rounding is below this."""


class Counts(NamedTuple):
    """The last state is the sink, which has no samples of its own and joins no other."""

    moves: Float[Array, "states actions states"]
    sums: Float[Array, "states actions 2"]  # Of the rewards, and of their squares.
    places: Places

    @property
    def visits(self) -> Float[Array, " states"]:
        return self.moves.sum((1, 2)) + self.moves.sum((0, 1))


@jax.jit
def pool(counts: Counts) -> tuple[Counts, Labels]:
    """The counts with each class in its first member, and that member for each prototype.

    Each round joins the pairs that are each other's nearest among those that behave alike.
    """
    own = jnp.arange(len(counts.moves))

    def join(state: tuple[Counts, Labels]) -> tuple[tuple[Counts, Labels], jax.Array]:
        counts, labels = state
        gaps = jnp.where(_alike(counts), squared_gaps(counts.places, counts.places), jnp.inf)
        gaps = jnp.where(own[:, None] == own, jnp.inf, jnp.maximum(gaps, gaps.T))
        nearest = jnp.where(gaps.min(1) < jnp.inf, gaps.argmin(1), own)
        into = jnp.where(nearest[nearest] == own, jnp.minimum(nearest, own), own)
        return (_merged(counts, into), into[labels]), (into == own).all()

    return iterate(join, (counts, own), len(own))[0]


def _alike(counts: Counts) -> Bool[Array, "states states"]:
    """Whether two states' samples could come from one, at about the 1e-4 level.

    One test adds the squared t of the mean rewards and of the mean next places, which a few samples
    can measure. The other is Freeman and Tukey's (1950), where there are enough for it.
    """

    def one_action(moves: jax.Array, sums: jax.Array) -> jax.Array:
        size, seen = moves.sum(1), (moves > 0).astype(moves.dtype)
        both, safe = (size[:, None] > 0) & (size > 0), jnp.maximum(size, 1)
        weight, roots = 1 / (1 / safe[:, None] + 1 / safe), jnp.sqrt(moves / safe[:, None])

        def squared_t(totals: jax.Array, squares: jax.Array) -> jax.Array:
            mean = totals / safe[:, None]
            scatter = jnp.maximum(squares - size * (mean**2).sum(1), 0)
            variance = (scatter[:, None] + scatter) / jnp.maximum(size[:, None] + size - 2, 1)
            return squared_gaps(mean, mean) / (variance / weight + _LEAST_VARIANCE)

        ahead = matmul(moves, counts.places), matmul(moves, (counts.places**2).sum(1))
        means = squared_t(sums[:, :1], sums[:, 1]) + squared_t(*ahead)
        outcomes = seen.sum(1)[:, None] + seen.sum(1) - matmul(seen, seen.T)
        enough = jnp.minimum(size[:, None], size) >= _LEAST_PER_OUTCOME * outcomes
        tukey = 8 * weight * (1 - matmul(roots, roots.T))
        terms = [means, jnp.full_like(means, 2), enough * tukey, enough * (outcomes - 1)]
        return jnp.where(both, jnp.stack(terms), 0)

    totals = jax.vmap(one_action, 1)(counts.moves, counts.sums).sum(0)
    statistic, freedom = totals[::2], totals[1::2]
    return jnp.all(statistic <= freedom + 4 * jnp.sqrt(2 * freedom) + 8, 0) & (freedom[0] > 0)


def _merged(counts: Counts, into: Labels) -> Counts:
    """At most one state goes `into` each other, so no sum depends on its order."""
    add = partial(jax.ops.segment_sum, segment_ids=into, num_segments=len(into))
    weights = counts.visits[:, None] + 1e-3
    places = add(weights * counts.places) / jnp.maximum(add(weights), 1e-3)
    return Counts(add(add(counts.moves).T).T, add(counts.sums), places[into])


class Rows(NamedTuple):
    successors: Int[Array, "states actions width"]
    probabilities: Float[Array, "states actions width"]
    rewards: Float[Array, "states actions"]
    borrowed: Scalar  # The share of the visits that are to states which lack some action.
    moved: Scalar  # The share of the moves that did not fit the width.


@partial(jax.jit, static_argnums=1)
def rows_of(counts: Counts, width: int, nothing: Scalar) -> Rows:
    """The frequencies and the mean rewards. The sink stays, and pays `nothing`.

    A state that lacks an action takes that of the nearest state that has it. A row keeps its
    likeliest outcomes, and gives the chance of any other to the nearest of those.
    """
    moves, sums, places = counts
    own, gaps, sizes = jnp.arange(len(moves)), squared_gaps(places, places), moves.sum(2)
    is_sink = own == own[-1]
    gaps = jnp.where(is_sink[:, None] | is_sink, 2 * gaps.max() + 1, gaps)
    gaps = jnp.where(own[:, None] == own, -1, gaps)
    lender = jnp.where(sizes.T > 0, gaps[:, None], jnp.inf).argmin(2), jnp.arange(sizes.shape[1])
    ends = is_sink[:, None] | (sizes[lender] == 0)
    rewards = jnp.where(ends, nothing, sums[lender][..., 0] / jnp.maximum(sizes[lender], 1))
    rows = jnp.where(ends[..., None], is_sink, moves[lender])

    def narrow(row: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        kept = jax.lax.top_k(jnp.where(is_sink & (row > 0), jnp.inf, row), width)[1]
        nearest = jax.nn.one_hot(gaps[kept].argmin(0), width, dtype=row.dtype)
        return kept, matmul(row, nearest) / row.sum(), 1 - row[kept].sum() / row.sum()

    successors, probabilities, moved = jax.lax.map(jax.vmap(narrow), rows, batch_size=32)
    visits = counts.visits * ~is_sink
    borrowed = visits.sum(where=((sizes == 0) & sizes.any(0)).any(1)) / visits.sum()
    return Rows(successors, probabilities, rewards, borrowed, (moved * sizes).sum() / sizes.sum())
