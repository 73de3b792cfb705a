"""ψ with the optimal coupling where states are discrete: the exact metric of a counted model."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Scalar

from hodojax._numerics.spectra import matmul
from hodojax._runtime.arrays import is_traced
from hodojax._runtime.failure import ConvergenceError, failed
from hodojax.bisimulation.metric import bisimulation_metric
from hodojax.experience.counting import count_densely
from hodojax.experience.transitions import Transitions
from hodojax.model.mdp import MDP
from hodojax.neural import residual
from hodojax.neural.buffers import Recording, missing_action
from hodojax.neural.counts import Counts, Labels, frequencies, pool, with_nearest_visited
from hodojax.neural.method import Learned, PsiState
from hodojax.neural.prototypes import Predictive, PrototypePsi
from hodojax.neural.psi import Setting
from hodojax.neural.residual import Errors, Pairs, Step, sides

_MOST_DENSE, _WIDEST = 64, 16
"""Under a trace a row's width cannot be seen. A large model's is set, and is NaN if it is more."""
_MOST_FOR_EDGES, _LEAST_FOR_EDGES = 8, 50_000
"""Inputs, and transitions. From fewer transitions the thresholds learn the noise by heart."""
_MOST_PASSES = 32
"""So do the layers, given more passes over a recording, and its states then seem continuous."""
_LEAST_STEPS = 500
"""After fewer, several states may share a place, and no test of their counts would show it."""
_TOLERANCE, _LOOSEST = 1e-3, 0.01
_MOST_DIFFERENT = 0.75
"""If over this share of the prototypes behave differently, there are more states than those."""
_MOST_DOUBT = 0.04
"""With more, the classes have no gaps between them, and each count blends several states. On
mazes, a doubt of 0.01 came with an error of 1% of the largest distance, and 0.13 with 13%."""
_WELL_VISITED = 100
"""With this many steps for each action, a state that lacks one does not lack it by chance."""


class Counted(Predictive):
    def __init__(self, recording: Recording, *options: Any) -> None:
        super().__init__(recording, *options)
        self.exact = recording.is_table(self.num_prototypes)
        narrow = not self.spec.encoder and self.sample[0].size <= _MOST_FOR_EDGES
        if narrow and not self.exact and len(recording.data) >= _LEAST_FOR_EDGES:
            self.spec = self.spec._replace(edges=True)

    def steps_for(self, recording: Recording, asked: int | None) -> int:
        if recording.is_table(self.num_prototypes):
            return super().steps_for(recording, asked)
        usual = min(_MOST_PASSES * len(recording.data) // self.batch_size, self.usual_steps)
        return max(asked or usual, _LEAST_STEPS)

    def errors(self, state: PsiState, held_out: Transitions) -> Errors:
        """It has no distances until its end."""
        return Errors(jnp.float32(jnp.nan), jnp.float32(jnp.nan))

    def learned(self, state: PsiState, data: Transitions, held_out: Transitions) -> Learned | None:
        psi, gamma, unit = state._network(), self.gamma, self.unit
        psi.choose(data, state._key, self.num_prototypes, self.exact)
        prototypes = psi.prototypes[...]
        size = len(prototypes)
        then = jnp.where(data.terminals, size, psi.nearest(data.next_observations))
        paid = (data.rewards - self.centre) / unit
        steps = psi.nearest(data.observations), data.actions, then, paid
        moves, sums = count_densely(*steps, (size + 1, psi.num_outputs))
        counts, labels = pool(
            Counts(moves, sums, jnp.pad(prototypes, [(0, 1), (0, 0)])), self.exact
        )
        counts, labels = _without_empty(counts, with_nearest_visited(counts, labels))
        if not is_traced(counts) and not self._can_count(counts, size):
            return None
        if self.tentative and _doubt(psi, labels, held_out.observations) > _MOST_DOUBT:
            return None

        rows, rewards = frequencies(counts, -self.centre / unit)
        chances, successors = jax.lax.top_k(rows, width := _width(counts))
        model = MDP.from_successors(successors, chances, jnp.nan_to_num(rewards))
        # The largest distance is at least the largest difference of an action's rewards.
        tol = _TOLERANCE * jnp.maximum(jnp.ptp(model.rewards, 0).max(), 1e-3) / (1 - gamma) ** 0.5
        metric = bisimulation_metric(model, gamma, tol=tol, throw=False)
        proven = metric.error_bound <= jnp.maximum(_LOOSEST * metric.distance.max(), tol)
        proven &= jnp.isfinite(rewards).all() & jnp.isfinite(prototypes).all()
        if failed(proven):
            raise ConvergenceError("The prototypes' metric is not proven to 1%; lower gamma.")
        proven &= ~counts.lacking.any() & (jnp.count_nonzero(rows, 2).max() <= width)
        distance = unit * metric.distance
        psi.table = Setting(distance[labels[:-1, None], labels[:-1]])
        errors = _errors(psi, labels, rows, self.centre + unit * rewards, distance, gamma, held_out)
        return Learned(psi, self.spec._replace(prototypes=size), errors, proven)

    def _can_count(self, counts: Counts, num_prototypes: int) -> bool:
        """Whether the states are discrete. It refuses if an action is plainly missing in one."""
        steps, lacking = counts.moves.sum((1, 2))[:-1], np.asarray(counts.lacking)
        plain = steps >= self.tentative * _WELL_VISITED * lacking.shape[1]
        if lacking[plain].any():
            action = int(lacking[plain].any(0).argmax())
            where = f"some states, in which {steps[lacking.any(1)].sum():,.0f} of the steps begin"
            raise missing_action(None if self.spec.on_policy else str(action), where)
        few = np.count_nonzero(steps) <= _MOST_DIFFERENT * num_prototypes
        return not self.tentative or bool(few and not lacking.any())


@jax.jit
def _doubt(psi: PrototypePsi, labels: Labels, observations: Array) -> Scalar:
    """The mean weight that an observation gives to classes other than its own."""
    weights = psi.weights(observations)
    return (weights * (labels[:-1] != labels[weights.argmax(1), None])).sum(1).mean()


@jax.jit
def _errors(
    psi: PrototypePsi,
    labels: Labels,
    rows: Float[Array, "classes actions classes"],
    rewards: Float[Array, "classes actions"],
    distance: Float[Array, "classes classes"],
    gamma: Scalar,
    held_out: Transitions,
) -> Errors:
    """The counted model's backup is its own metric."""
    sink = distance[-1, labels[:-1]]

    def paired(x: Array, sinks: Any) -> tuple[Array, Array]:
        return sides(x, sinks if psi.episodic else None)

    def apart(codes: Array) -> Pairs:
        return abs(jnp.subtract(*paired(codes, sink))).max(-1)

    def one(batch: Transitions) -> tuple[Pairs, Pairs]:
        s, t = paired(labels[psi.closest(batch.observations)], labels[-1])
        a, b = paired(batch.actions, 0)
        mean = matmul(matmul(rows[s, a][:, 0], distance), rows[t, b][0].T)
        then = jnp.where(batch.terminals[:, None], sink, psi.codes(batch.next_observations))
        recorded = Step(jnp.subtract(*paired(batch.rewards, 0)), apart(then))
        expected = Step(rewards[s, a] - rewards[t, b], mean)
        wanted = residual.targets(distance[s, t], expected, recorded, gamma)
        return apart(psi.codes(batch.observations)) - wanted, wanted

    return residual.by_groups(one, held_out)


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
    if is_traced(counts):
        return size if size <= _MOST_DENSE else _WIDEST
    widest = int(np.count_nonzero(counts.moves, axis=2).max())
    return min(3 if widest <= 3 else widest + widest % 2, size)
