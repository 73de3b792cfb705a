"""The network for the optimal coupling, and the loss that teaches it what a state is.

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
from jaxtyping import Array, Float, Scalar, ScalarLike

from hodojax._numerics.spectra import matmul
from hodojax._runtime.arrays import AnyArray
from hodojax._runtime.failure import nan_unless
from hodojax.experience.transitions import Transitions
from hodojax.neural.psi import Codes, Observations, Psi, Setting, Standardiser, dense, through

Places = Float[Array, "_ place"]

_HIDDEN, _PLACE = 128, 32
_SHARPNESS = 10.0
_FALL_OFF = 5
"""A prototype's weight falls as this power of the squared distance, so that it never underflows."""


class PrototypePsi(Psi):
    """ψ as a smooth mixture over prototypes. Its distances are NaN until they have been set."""

    def __init__(
        self,
        observations: AnyArray,
        num_actions: int,
        num_prototypes: int,
        *,
        rngs: nnx.Rngs,
        scale: ScalarLike,
        encoder: nnx.Module | None,
        episodic: bool,
    ) -> None:
        self.num_outputs, self.shape = num_actions, tuple(observations.shape[1:])
        self.episodic = episodic
        self.encoder = Standardiser(observations, None) if encoder is None else encoder
        features = self.encoder(jnp.asarray(observations[:1])).size
        self.layers = dense([features, _HIDDEN, _HIDDEN, _PLACE], rngs)
        self.ahead = dense([_PLACE, _HIDDEN, num_actions * (_PLACE + 1)], rngs)
        self.sink = nnx.Param(jax.random.normal(rngs.params(), (_PLACE,), jnp.float32))
        self.scale = Setting(jnp.asarray(scale, jnp.float32))
        count = max(num_prototypes, 1)
        self.prototypes = Setting(jnp.zeros((count, _PLACE + num_actions), jnp.float32))
        self.softness = Setting(jnp.float32(1))
        self.slow: Setting | None = nnx.data(None)  # Weights of inputs that join the place.
        self.table = Setting(jnp.full((count, count), jnp.nan, jnp.float32))

    def codes(self, observations: Observations) -> Codes:
        gaps = squared_gaps(self.places(observations), self.prototypes[...])
        weights = jax.nn.softmax(-_FALL_OFF * jnp.log(gaps + self.softness[...]))
        return matmul(weights, self.table[...])

    def distance(self, ours: Codes, theirs: Codes) -> Float[Array, "n m"]:
        return abs(ours[:, None] - theirs).max(-1)

    def places(self, observations: Observations) -> Places:
        """The expected rewards are part of a place, since they alone may tell two states apart."""
        direction = self.directions(observations)
        parts = [direction, self.predict(direction)[..., -1]]
        if self.slow is not None:
            centre, weights = self.slow[...]
            parts.append(jnp.float32((observations.reshape(len(direction), -1) - centre) * weights))
        return jnp.concatenate(parts, 1)

    def directions(self, observations: Observations) -> Float[Array, "n direction"]:
        features = self.encoder(observations).reshape(len(observations), -1)
        return _unit(through(self.layers, features.astype(jnp.float32)))

    def predict(self, directions: Float[Array, "n direction"]) -> Float[Array, "n actions _"]:
        """For each action, where the next direction should point, and then the reward."""
        return through(self.ahead, directions).reshape(len(directions), self.num_outputs, -1)


def prediction_loss(
    psi: PrototypePsi, batch: Transitions, centre: Scalar, on_policy: bool
) -> Scalar:
    """How badly the places predict. Rewards count from `centre`, in units of their range."""
    actions, ends = batch.actions * (not on_policy), batch.terminals[:, None]
    both = psi.directions(jnp.concatenate([batch.observations, batch.next_observations]))
    now, then = jnp.split(both, 2)
    then = jnp.where(ends, _unit(psi.sink[...]), then)
    taken = jnp.arange(psi.num_outputs) == actions[:, None]
    predicted = (psi.predict(now) * taken[..., None]).sum(1)
    logits = _SHARPNESS * matmul(predicted[:, :-1], then.T)
    missed = optax.softmax_cross_entropy_with_integer_labels(logits, jnp.arange(len(batch)))
    rewards = (batch.rewards - centre) / jnp.where(psi.scale[...] > 0, psi.scale[...], 1)
    loss = missed.mean() + _SHARPNESS * jnp.mean((predicted[:, -1] - rewards) ** 2)
    return nan_unless(taken.any(1).all(), loss.astype(jnp.float32))


def squared_gaps(ours: Places, theirs: Places) -> Float[Array, "n m"]:
    across = matmul(ours, theirs.T)
    return jnp.maximum((ours**2).sum(1, keepdims=True) - 2 * across + (theirs**2).sum(1), 0)


def _unit(vectors: Array) -> Array:
    return vectors * jax.lax.rsqrt((vectors**2).sum(-1, keepdims=True) + 1e-6)
