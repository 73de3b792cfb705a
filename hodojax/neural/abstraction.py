"""From trained places to distances: pick prototypes, count their model, and solve it exactly."""

import warnings
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Bool, PRNGKeyArray, Scalar

from hodojax._runtime.arrays import AnyArray, fixed_sample, is_traced
from hodojax._runtime.memory import require_memory
from hodojax.bisimulation.metric import bisimulation_metric
from hodojax.experience.counting import count_densely
from hodojax.experience.transitions import Transitions
from hodojax.model.mdp import MDP
from hodojax.neural.buffers import distinct_observations
from hodojax.neural.clustering import k_means
from hodojax.neural.counts import Counts, Labels, Rows, pool, rows_of
from hodojax.neural.prototypes import Places, PrototypePsi, squared_gaps
from hodojax.neural.psi import Setting, in_blocks

_MOST_RECURRING, _MOST_CHOSEN = 1024, 256
_SAMPLES_PER_ROW, _PLACES_PER_PROTOTYPE = 30, 96
_MOST_DENSE, _WIDEST = 64, 16
"""Transport takes about the cube of a row's width, so only small models keep every outcome."""
_SOFTNESS = 2.0
_TOLERANCE, _LOOSEST = 1e-3, 0.01


def set_distances(
    psi: PrototypePsi,
    data: Transitions,
    key: PRNGKeyArray,
    gamma: Scalar,
    centre: Scalar,
    on_policy: bool,
    num_prototypes: int | None,
) -> Bool[Array, ""]:
    """Give `psi` its prototypes and their metric. Returns whether that was proven to 1%."""
    clustered = choose_prototypes(psi, data, key, num_prototypes)
    prototypes, unit = psi.prototypes[...], jnp.where(psi.scale[...] > 0, psi.scale[...], 1)
    now, then = nearest_prototypes(*nnx.split(psi), data)
    steps = now, data.actions * (not on_policy), jnp.where(data.terminals, len(prototypes), then)
    shape = len(prototypes) + 1, psi.num_outputs
    moves, sums = count_densely(*steps, (data.rewards - centre) / unit, shape)
    counts = Counts(moves, sums, jnp.pad(prototypes, [(0, 1), (0, 0)]))
    counts, labels = _without_empty(*pool(counts))
    rows = rows_of(counts, _width(counts), -centre / unit)
    if not is_traced(rows):
        _warn(rows, clustered * (len(np.unique(labels)) - 1), len(prototypes))
    model = MDP.from_successors(rows.successors, rows.probabilities, jnp.nan_to_num(rows.rewards))
    # The largest distance is at least the largest difference of an action's rewards.
    tol = _TOLERANCE * jnp.maximum(jnp.ptp(model.rewards, 0).max(), 1e-3) / (1 - gamma) ** 0.5
    metric = bisimulation_metric(model, gamma, tol=tol, throw=False)
    psi.table = Setting(unit * metric.distance[labels[:-1, None], labels[:-1]])
    proven = metric.error_bound <= jnp.maximum(_LOOSEST * metric.distance.max(), tol)
    return proven & jnp.isfinite(rows.rewards).all() & jnp.isfinite(prototypes).all()


def choose_prototypes(
    psi: PrototypePsi, data: Transitions, key: PRNGKeyArray, num_prototypes: int | None
) -> bool:
    """Give `psi` the places of all observations, or else clusters. Returns whether it clustered."""
    graph, state = nnx.split(psi)
    recurring = distinct_observations(data, num_prototypes or _MOST_RECURRING)
    affordable = max(len(data) // (psi.num_outputs * _SAMPLES_PER_ROW), 16)
    count = num_prototypes or min(affordable, _MOST_CHOSEN)
    count = count if recurring is None else len(recurring)
    what = f"Counting {count:,} prototypes"
    require_memory(48.0 * count**2 * psi.num_outputs, what, "Lower num_prototypes.")
    if recurring is None:
        sample = data.observations[fixed_sample(len(data), count * _PLACES_PER_PROTOTYPE)]
        prototypes, spread = k_means(_places(graph, state, sample), count, key)
    else:
        prototypes, spread = _places(graph, state, recurring), jnp.float32(0)
    psi.prototypes = Setting(prototypes)
    psi.softness = Setting(_SOFTNESS * spread + _least_softness(prototypes))
    return recurring is None


@partial(jax.jit, static_argnums=0)
def nearest_prototypes(
    graph: nnx.GraphDef, state: nnx.State, data: Transitions
) -> tuple[Labels, Labels]:
    """Those of the observations, and of the next ones."""
    psi = nnx.merge(graph, state)

    def nearest(observations: Array) -> Array:
        return squared_gaps(psi.places(observations), psi.prototypes[...]).argmin(1)

    return in_blocks(nearest, data.observations), in_blocks(nearest, data.next_observations)


@partial(jax.jit, static_argnums=0)
def _places(graph: nnx.GraphDef, state: nnx.State, observations: AnyArray) -> Places:
    return in_blocks(nnx.merge(graph, state).places, observations)


def _without_empty(counts: Counts, labels: Labels) -> tuple[Counts, Labels]:
    """Drop the prototypes that joined another, where sizes may depend on values.

    A few stay, to round the size, so that similar models share a compiled solver.
    """
    if is_traced(counts):
        return counts, labels
    (moves, sums, places), labels = jax.device_get((counts, labels))
    classes = np.unique(labels)
    spare = np.setdiff1d(np.arange(len(labels)), classes)[: -len(classes) % 8]
    kept = np.union1d(classes, spare)
    labels = jnp.asarray(np.searchsorted(kept, labels))
    return Counts(moves[kept][..., kept], sums[kept], places[kept]), labels


def _width(counts: Counts) -> int:
    size = len(counts.moves)
    most = size if size <= _MOST_DENSE else _WIDEST
    if is_traced(counts):
        return most
    widest = int(np.count_nonzero(counts.moves, axis=2).max())
    return min(3 if widest <= 3 else widest + widest % 2, most)


@jax.jit
def _least_softness(prototypes: Places) -> Scalar:
    """Far below the gaps between prototypes, but above their rounding."""
    gaps = squared_gaps(prototypes, prototypes)
    others = ~jnp.eye(len(gaps), dtype=bool)
    return 0.05 * gaps.min(where=others, initial=1) + 1e-6


def _warn(rows: Rows, num_classes: int, num_prototypes: int) -> None:
    messages = {
        f"{rows.borrowed:.2%} of the recorded visits are to states in which some action was never "
        "taken. Each got that action from the most similar state; record more, or pass "
        "on_policy=True.": rows.borrowed > 1e-3,
        f"{num_classes} of the {num_prototypes} prototypes behave differently, so there may be "
        "more states than prototypes, and ψ resolves no finer. Raise num_prototypes, with enough "
        "transitions for each.": num_classes > 0.75 * num_prototypes,
        f"{rows.moved:.0%} of the moves lie beyond the {_WIDEST} likeliest outcomes of their "
        f"action, and were given to the nearest of those. With num_prototypes={_MOST_DENSE - 1} "
        "all are kept.": rows.moved > 0.2,
    }
    for message in filter(messages.get, messages):
        warnings.warn(message, stacklevel=5)
