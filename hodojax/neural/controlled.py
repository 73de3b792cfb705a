"""Places for continuous states that have no rewards: what the actions move, and what foretells it.

A place is a linear map of whitened features, so it never folds one state onto a distant one. As for
ψ, a model learns particles for the next place. Three losses shape the map:

- the energy score of those particles, which drops whatever changes by chance;
- a guess at the action from both ends of a step, which keeps what is steered, however noisy;
- a pull towards equal variance in every direction, which keeps all else that can be foretold.
"""

import jax
import jax.numpy as jnp
import optax
from flax import nnx
from jaxtyping import Array, PRNGKeyArray, Scalar

from hodojax._numerics.spectra import matmul
from hodojax._runtime.arrays import fixed_sample
from hodojax._runtime.memory import require_memory
from hodojax._runtime.training import warm_up_and_decay
from hodojax.experience.transitions import Transitions
from hodojax.neural.clustering import Places, k_means
from hodojax.neural.method import Method, PsiState, Spec
from hodojax.neural.particles import energy_score, plain_encoder
from hodojax.neural.prototypes import PrototypePsi
from hodojax.neural.psi import Observations, Setting, dense, through

_RATE = warm_up_and_decay(5e-3, 0.01, 1)
_HIDDEN, _PLACE, _PARTICLES = 64, 8, 4
_FORESIGHT, _EVENNESS = 0.3, 0.1
_PLACES_PER_PROTOTYPE, _SOFTNESS = 8, 2.0


class ControlledPlaces(PrototypePsi):
    def __init__(
        self, spec: Spec, sample: Array, rngs: nnx.Rngs, scale: Scalar, encoder: nnx.Module | None
    ) -> None:
        self.num_outputs, self.shape = spec.num_actions, spec.shape
        self.encoder = encoder = plain_encoder(sample) if encoder is None else encoder
        self.layers = dense([encoder(sample[:1]).size, _PLACE], rngs)
        self.ahead = dense([_PLACE + spec.num_actions, _HIDDEN, _HIDDEN, _PARTICLES * _PLACE], rngs)
        self.guess = dense([2 * _PLACE, _HIDDEN, _HIDDEN, spec.num_actions], rngs)
        self.prototypes = Setting(jnp.zeros((spec.prototypes or 1, _PLACE), jnp.float32))
        self.softness, self.table = Setting(jnp.float32(1)), Setting(jnp.float32(jnp.nan))

    def places(self, observations: Observations) -> Places:
        features = self.encoder(observations).reshape(len(observations), -1)
        return through(self.layers, features.astype(jnp.float32))

    def cover(self, data: Transitions, key: PRNGKeyArray, count: int) -> Scalar:
        """Choose prototypes. Returns the share of the places' variance that lies within them."""
        what = f"Choosing {count:,} prototypes"
        require_memory(12.0 * _PLACES_PER_PROTOTYPE * count**2, what, "Lower num_prototypes.")
        rows = fixed_sample(len(data), max(_PLACES_PER_PROTOTYPE * count, 8192))
        places = self._all_places(data.observations[rows])
        prototypes, spread = k_means(places, count, key)
        variance = places.var(0).sum() + 1e-6
        self.prototypes = Setting(prototypes)
        self.softness = Setting(_SOFTNESS * spread + 1e-6 * variance)
        return spread / variance


class Controlled(Method):
    usual_steps, batch_size, prototypes, particles = 4000, 128, 0, True
    network = ControlledPlaces
    optimiser = optax.scale_by_adam()

    def loss(self, psi: ControlledPlaces, state: PsiState, batch: Transitions) -> Scalar:
        places = psi.places(jnp.concatenate([batch.observations, batch.next_observations]))
        places = (places - places.mean(0)) * jax.lax.rsqrt(places.var(0).mean() + 1e-12)
        uneven = jnp.mean((matmul(places.T, places) / len(places) - jnp.eye(_PLACE)) ** 2)
        now, then = jnp.split(places, 2)
        # Both networks work in typical steps, which may be tiny.
        stride = jnp.sqrt(jnp.mean((then - now) ** 2, 1) + 1e-12).mean()
        actions = jax.nn.one_hot(batch.actions, psi.num_outputs, dtype=jnp.float32)
        moves = through(psi.ahead, jnp.c_[now, actions], jax.nn.silu).reshape(len(now), -1, _PLACE)
        chances = jnp.full((len(now), _PARTICLES), 1 / _PARTICLES, jnp.float32)
        missed = stride * energy_score(chances, moves, (then - now) / stride)
        logits = through(psi.guess, jnp.c_[now, jnp.arcsinh((then - now) / stride)], jax.nn.silu)
        guessed = optax.softmax_cross_entropy(logits, actions)
        return guessed.mean() + _FORESIGHT * missed.mean() + _EVENNESS * uneven

    def step(self, state: PsiState, groups: Transitions) -> tuple[PsiState, Scalar]:
        return state._after(*self.descend(state, groups, _RATE(state.steps / self.num_steps))[:2])
