"""ψ with the optimal coupling: the exact metric of a model that is counted between prototypes."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Scalar

from hodojax._runtime.arrays import is_traced
from hodojax._runtime.failure import ConvergenceError, failed
from hodojax.bisimulation.metric import bisimulation_metric
from hodojax.experience.counting import count_densely
from hodojax.experience.transitions import Transitions
from hodojax.model.mdp import MDP
from hodojax.neural.counts import Counts, Labels, Rows, pool, rows_of
from hodojax.neural.method import PsiState, Spec
from hodojax.neural.prototypes import Predictive
from hodojax.neural.psi import Psi, Setting

_MOST_DENSE, _WIDEST = 64, 16
"""Transport takes about the cube of a row's width, so only small models keep every outcome."""
_TOLERANCE, _LOOSEST = 1e-3, 0.01


class Counted(Predictive):
    def result(self, state: PsiState, data: Transitions) -> tuple[Psi, Spec, Bool[Array, ""]]:
        """The network with its prototypes and their metric, and whether that is proven to 1%."""
        psi, gamma, unit = state._network(), self.gamma, self.unit
        clustered = psi.choose(data, state._key, self.num_prototypes)
        prototypes = psi.prototypes[...]
        size, actions = len(prototypes), data.actions * (not self.spec.on_policy)
        then = jnp.where(data.terminals, size, psi.nearest(data.next_observations))
        steps = psi.nearest(data.observations), actions, then, (data.rewards - self.centre) / unit
        moves, sums = count_densely(*steps, (size + 1, psi.num_outputs))
        counts = Counts(moves, sums, jnp.pad(prototypes, [(0, 1), (0, 0)]))
        counts, labels = _without_empty(*pool(counts))
        rows = rows_of(counts, _width(counts), -self.centre / unit)
        if not is_traced(rows):
            _warn(rows, clustered * (len(np.unique(labels)) - 1), size)
        model = MDP.from_successors(
            rows.successors, rows.probabilities, jnp.nan_to_num(rows.rewards)
        )
        # The largest distance is at least the largest difference of an action's rewards.
        tol = _TOLERANCE * jnp.maximum(jnp.ptp(model.rewards, 0).max(), 1e-3) / (1 - gamma) ** 0.5
        metric = bisimulation_metric(model, gamma, tol=tol, throw=False)
        psi.table = Setting(unit * metric.distance[labels[:-1, None], labels[:-1]])
        proven = metric.error_bound <= jnp.maximum(_LOOSEST * metric.distance.max(), tol)
        proven &= jnp.isfinite(rows.rewards).all() & jnp.isfinite(prototypes).all()
        if failed(proven):
            raise ConvergenceError("The prototypes' metric is not proven to 1%; lower gamma.")
        return psi, self.spec._replace(prototypes=size), proven

    def bellman_error(self, state: PsiState, held_out: Transitions) -> Scalar:
        """Single samples cannot measure it."""
        return jnp.float32(jnp.nan)

    def is_stable(self, loss: Scalar, bellman_error: Scalar) -> Bool[Array, ""]:
        return jnp.isfinite(loss)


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
