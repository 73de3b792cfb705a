"""A network that learns what a state is, and the prototypes that stand for those states.

It maps an observation to a place, which is trained to predict the reward and to pick the next
observation out of a batch (van den Oord, Li and Vinyals, 2018). Noise helps with neither, so it is
dropped. With w(x) the weights of the prototypes near that place, and D their exact metric,

    ψ(x, y) = max over prototypes m of |Σₖ (wₖ(x) − wₖ(y)) D(k, m)|.

That is a pseudometric whatever the weights, and is D(k, l) at the prototypes k and l.
"""

import jax
import jax.numpy as jnp
import optax
from flax import nnx
from jaxtyping import Array, Float, Int, PRNGKeyArray, Scalar

from hodojax._numerics.spectra import matmul
from hodojax._runtime.arrays import AnyArray, fixed_sample
from hodojax._runtime.failure import nan_unless
from hodojax._runtime.memory import require_memory
from hodojax._runtime.training import warm_up_and_decay
from hodojax.experience.transitions import Transitions
from hodojax.neural.buffers import MOST_RECURRING, distinct_observations
from hodojax.neural.clustering import Places, k_means, squared_gaps
from hodojax.neural.method import Method, PsiState, Spec
from hodojax.neural.psi import (
    Codes,
    Observations,
    Psi,
    Setting,
    Standardiser,
    dense,
    in_blocks,
    through,
)

_RATE = warm_up_and_decay(3e-3, 0.01, 1)
_MOST_CHOSEN = 256
_SAMPLES_PER_ROW, _PLACES_PER_PROTOTYPE = 30, 96
_HIDDEN, _PLACE = 128, 32
_EDGES, _EDGES_REACH, _EDGES_PACE = 240, 2.0, 0.1
_SHARPNESS, _SOFTNESS = 10.0, 2.0
_FALL_OFF = 5
"""A prototype's weight falls as this power of the squared distance, so that it never underflows."""


class PrototypePsi(Psi):
    """ψ as a smooth mixture over prototypes. Its distances are NaN until they have been set."""

    def __init__(
        self, spec: Spec, sample: Array, rngs: nnx.Rngs, scale: Scalar, encoder: nnx.Module | None
    ) -> None:
        self.num_outputs, self.shape, self.episodic = spec.num_actions, spec.shape, spec.episodic
        if encoder is None:
            encoder = Edges(sample) if spec.edges else Standardiser(sample, None)
        self.encoder = encoder
        features = self.encoder(sample[:1]).size
        self.layers = dense([features, _HIDDEN, _HIDDEN, _PLACE], rngs)
        self.ahead = dense([_PLACE, _HIDDEN, spec.num_actions * (_PLACE + 1)], rngs)
        self.sink = nnx.Param(jax.random.normal(rngs.params(), (_PLACE,), jnp.float32))
        self.scale = Setting(jnp.asarray(scale, jnp.float32))
        count = spec.prototypes or 1
        self.prototypes = Setting(jnp.zeros((count, _PLACE + spec.num_actions), jnp.float32))
        self.softness = Setting(jnp.float32(1))
        self.table = Setting(jnp.full((count, count), jnp.nan, jnp.float32))

    def codes(self, observations: Observations) -> Codes:
        return matmul(self.weights(observations), self.table[...])

    def weights(self, observations: Observations) -> Float[Array, "n prototypes"]:
        gaps = squared_gaps(self.places(observations), self.prototypes[...])
        return jax.nn.softmax(-_FALL_OFF * jnp.log(gaps + self.softness[...]))

    def distance(self, ours: Codes, theirs: Codes) -> Float[Array, "n m"]:
        return abs(ours[:, None] - theirs).max(-1)

    def places(self, observations: Observations) -> Places:
        """The expected rewards are part of a place, since they alone may tell two states apart."""
        direction = self.directions(observations)
        return jnp.concatenate([direction, self.predict(direction)[..., -1]], 1)

    def directions(self, observations: Observations) -> Float[Array, "n direction"]:
        features = self.encoder(observations).reshape(len(observations), -1)
        return _unit(through(self.layers, features.astype(jnp.float32)))

    def predict(self, directions: Float[Array, "n direction"]) -> Float[Array, "n actions _"]:
        """For each action, where the next direction should point, and then the reward."""
        return through(self.ahead, directions).reshape(len(directions), self.num_outputs, -1)

    def choose(
        self, data: Transitions, key: PRNGKeyArray, most: int | None, exact: bool = True
    ) -> bool:
        """Take clusters, or if `exact` a few distinct observations. True if it clustered."""
        recurring = distinct_observations(data, most or MOST_RECURRING) if exact else None
        affordable = max(len(data) // (self.num_outputs * _SAMPLES_PER_ROW), 16)
        count = (most or min(affordable, _MOST_CHOSEN)) if recurring is None else len(recurring)
        what = f"Counting {count:,} prototypes"
        require_memory(48.0 * count**2 * self.num_outputs, what, "Lower num_prototypes.")
        if recurring is None:
            sample = data.observations[fixed_sample(len(data), count * _PLACES_PER_PROTOTYPE)]
            prototypes, spread = k_means(self._all_places(sample), count, key)
        else:
            prototypes, spread = self._all_places(recurring), jnp.float32(0)
        self.prototypes = Setting(prototypes)
        self.softness = Setting(_SOFTNESS * spread + _least_softness(prototypes))
        return recurring is None

    def closest(self, observations: Observations) -> Int[Array, " n"]:
        """The prototype of each observation."""
        return squared_gaps(self.places(observations), self.prototypes[...]).argmin(1)

    @jax.jit
    def nearest(self, observations: AnyArray) -> Int[Array, " n"]:
        """The same, for any number of them."""
        return in_blocks(self.closest, observations)

    @jax.jit
    def _all_places(self, observations: AnyArray) -> Places:
        return in_blocks(self.places, observations)


class Edges(nnx.Module):
    """A few coordinates, and steep steps along each, at thresholds that are learned.

    Layers alone are too smooth to part states that meet without a gap.
    """

    def __init__(self, sample: Array) -> None:
        self.inputs, size = Standardiser(sample, None), sample[0].size
        evenly = jnp.linspace(-_EDGES_REACH, _EDGES_REACH, _EDGES // size, dtype=jnp.float32)
        self.thresholds = nnx.Param(jnp.tile(evenly / _EDGES_PACE, size))

    def __call__(self, observations: Observations) -> Float[Array, "n features"]:
        x = self.inputs(observations)
        at = _EDGES_PACE * self.thresholds[...].reshape(x.shape[1], -1)
        steps = jnp.tanh((x[..., None] - at) * (at.shape[1] / _EDGES_REACH))
        return jnp.concatenate([x, 0.3 * steps.reshape(len(x), -1)], 1)


class Predictive(Method):
    """Trains the places. Rewards count from their mean, in units of their range."""

    usual_steps, batch_size, prototypes = 3000, 256, 0
    network = PrototypePsi

    def loss(self, psi: PrototypePsi, state: PsiState, batch: Transitions) -> Scalar:
        actions, ends = batch.actions, batch.terminals[:, None]
        both = psi.directions(jnp.concatenate([batch.observations, batch.next_observations]))
        now, then = jnp.split(both, 2)
        then = jnp.where(ends, _unit(psi.sink[...]), then)
        taken = jnp.arange(psi.num_outputs) == actions[:, None]
        predicted = (psi.predict(now) * taken[..., None]).sum(1)
        logits = _SHARPNESS * matmul(predicted[:, :-1], then.T)
        missed = optax.softmax_cross_entropy_with_integer_labels(logits, jnp.arange(len(batch)))
        rewards = (batch.rewards - self.centre) / self.unit
        loss = missed.mean() + _SHARPNESS * jnp.mean((predicted[:, -1] - rewards) ** 2)
        return nan_unless(taken.any(1).all(), loss.astype(jnp.float32))

    def step(self, state: PsiState, groups: Transitions) -> tuple[PsiState, Scalar]:
        return state._after(*self.descend(state, groups, _RATE(state.steps / self.num_steps))[:2])


@jax.jit
def _least_softness(prototypes: Places) -> Scalar:
    """Far below the gaps between prototypes, but above their rounding."""
    gaps = squared_gaps(prototypes, prototypes)
    others = ~jnp.eye(len(gaps), dtype=bool)
    return 0.05 * gaps.min(where=others, initial=1) + 1e-6


def _unit(vectors: Array) -> Array:
    return vectors * jax.lax.rsqrt((vectors**2).sum(-1, keepdims=True) + 1e-6)
