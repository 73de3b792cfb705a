"""ψ with the optimal coupling where states are continuous, by temporal differences in a model.

Each step trains the model of `particles` on a batch, and the head towards that model's backup

    max over actions of |r(s) − r(t)| + γ W(particles of s, particles of t),

in which W is the cheapest matching under a slowly moving copy of the head.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.lax import stop_gradient
from jaxtyping import Array, Float, Scalar

from hodojax._runtime.arrays import AnyArray, fixed_sample, is_traced
from hodojax._runtime.failure import ConvergenceError, nan_unless
from hodojax._runtime.training import warm_up_and_decay
from hodojax.experience.transitions import Transitions
from hodojax.neural import residual
from hodojax.neural.buffers import Recording
from hodojax.neural.coverage import every_action
from hodojax.neural.matching import matching_cost
from hodojax.neural.method import Check, Learned, Method, PsiState
from hodojax.neural.particles import GAIN, Latents, ParticlePsi, surprise
from hodojax.neural.psi import Codes, in_blocks
from hodojax.neural.residual import Errors, Pairs, Step, sides

_RATE = warm_up_and_decay(5e-3, 0.01, 1)
_FOLLOW = 0.03
"""How far the copy moves towards the head in a step, times √(1 − γ)."""
_REWARD_WEIGHT = 30.0
_GROUPS, _PAIRED = 6, 24
"""Pairs that train the head are made within this many groups of this many rows."""
_EVEN = 0.4
"""The share of the weight that all pairs get alike."""
_SIZED, _MOST_EXCESS = 8192, 0.25
_BLUR, _MOST_BLUR = 1.5, 0.3
_CHOICES_ON_A_LINE, _CHOICES, _CANDIDATES = 5, 16, 256


class Futures(NamedTuple):
    """Outcomes in the head's points, with the sink as a particle, and rewards as recorded."""

    rewards: Float[Array, "*n"]
    chances: Float[Array, "*n outcomes"]
    points: Float[Array, "*n outcomes point"]


class Continuous(Method):
    usual_steps, batch_size, particles, sweeps = 6000, 256, True, False
    network = ParticlePsi

    def __init__(self, recording: Recording, *options: Any) -> None:
        super().__init__(recording, *options)
        rewards, actions = jnp.asarray(recording.data.rewards), recording.data.actions
        self.spread = jnp.maximum(jnp.float32(rewards.std()), self.unit / 20)
        if self.spec.vectors:
            some = jnp.float32(actions[fixed_sample(len(actions), _CANDIDATES)])
            self.middle, self.width = some.mean(0), jnp.where(some.std(0) > 0, some.std(0), 1)
            count = _CHOICES_ON_A_LINE if some.shape[1] == 1 else _CHOICES
            self.choices = _far_apart(self.vectors(some), count)
        else:
            taken: AnyArray = np.arange(self.spec.num_actions)
            if is_traced(actions) and not recording.more_actions:  # A repeat stands for none.
                taken = jnp.where(jnp.bincount(actions, length=len(taken)) > 0, taken, actions[0])
            elif not recording.more_actions:
                taken = np.unique(actions)
            self.choices = self.vectors(taken)

    def vectors(self, actions: AnyArray) -> Float[Array, "n action"]:
        """Actions as the model takes them."""
        if self.spec.vectors:
            return jnp.float32((actions - self.middle) / self.width)
        return jax.nn.one_hot(actions, self.spec.num_actions, dtype=jnp.float32)

    def loss(self, psi: ParticlePsi, state: PsiState, batch: Transitions) -> Scalar:
        latents, target = psi.latents(batch.observations), state._network(state._learning.target)
        loss, blur = self.model_loss(psi, latents, batch)
        noise = jax.random.normal(state._key, latents.shape, jnp.float32)
        shakes = blur * noise / latents.shape[1] ** 0.5
        loss += self.metric_loss(psi, target, *stop_gradient((latents, shakes)))
        numbered = self.spec.vectors or (batch.actions < self.spec.num_actions).all()
        return nan_unless(numbered & (psi.episodic | ~batch.terminals.any()), loss)

    def model_loss(
        self, psi: ParticlePsi, latents: Latents, batch: Transitions
    ) -> tuple[Scalar, Scalar]:
        """And about how far a particle is from the code that it stands for.

        The next code is a fixed aim, or the encoder would make it easy by forgetting all.
        """
        predicted = psi.predict(latents, self.vectors(batch.actions))
        found = stop_gradient(psi.latents(batch.next_observations))
        missed = predicted.rewards - jnp.float32(batch.rewards - self.centre) / self.spread
        loss = surprise(predicted, found, batch.terminals) + _REWARD_WEIGHT * missed**2
        gaps = jnp.linalg.norm(stop_gradient(predicted.particles) - found[:, None], axis=2).min(1)
        gap = (gaps * ~batch.terminals).sum() / jnp.maximum(jnp.sum(~batch.terminals), 1)
        return loss.mean(), jnp.minimum(_BLUR * gap, _MOST_BLUR)

    def metric_loss(
        self, psi: ParticlePsi, target: ParticlePsi, latents: Latents, shakes: Latents
    ) -> Scalar:
        """The squared Bellman error in the model, in units of the rewards' range.

        The head reads shaken codes, so that it is level around each. Where states are few, it would
        otherwise be steep between them, and every particle's small error would add distance.

        The worst actions drive two states apart, so errors at far pairs are the ones that add up.
        Weighted evenly, those pairs come out too near, and all distances too small.
        """

        def paired(latents: Latents, shakes: Latents) -> tuple[Pairs, Pairs]:
            found = psi.apart(*self.sides(psi.points(latents + shakes)))
            return found / self.unit, stop_gradient(self.backup(psi, target, latents)) / self.unit

        size = min(_PAIRED, len(latents))
        count = min(_GROUPS, len(latents) // size)
        groups = (x[: count * size].reshape(count, size, -1) for x in (latents, shakes))
        found, wanted = map(jnp.ravel, jax.vmap(paired)(*groups))
        far = jax.nn.standardize(stop_gradient(found - found.mean())).clip(max=2.5)
        weights = _EVEN / len(far) + (1 - _EVEN) * jax.nn.softmax(far)
        return jnp.sum(weights * (found - wanted) ** 2)

    def backup(self, psi: ParticlePsi, target: ParticlePsi, latents: Latents) -> Pairs:
        """For the pairs of `sides`, by ψ's model and the target's head."""
        count, choices = len(latents), self.choices
        every = jnp.repeat(latents, len(choices), 0), jnp.tile(choices, (count, 1))
        futures = self.futures(psi, target, *every)
        ours, theirs = self.sides(
            jax.tree.map(lambda x: x.reshape(count, len(choices), *x.shape[1:]), futures)
        )
        # Outcomes and actions go first, so that the long axis of pairs is the fast one.
        a, b = (jnp.moveaxis(x.points, (3, 2), (0, 1)) for x in (ours, theirs))
        p, q = (jnp.moveaxis(x.chances, (3, 2), (0, 1)) for x in (ours, theirs))
        paid = jnp.moveaxis(abs(ours.rewards - theirs.rewards), 2, 0)
        return (paid + self.gamma * matching_cost(target.apart(a[:, None], b), p, q)).max(0)

    def futures(
        self, psi: ParticlePsi, target: ParticlePsi, latents: Latents, actions: Array
    ) -> Futures:
        rewards, logits, particles = psi.predict(latents, actions)
        points = jnp.pad(target.points(particles), [(0, 0), (0, int(psi.episodic)), (0, 0)])
        return Futures(self.centre + self.spread * rewards, jax.nn.softmax(logits), points)

    def sides(self, rows: Any) -> Any:
        """The sink pays 0, and all its outcomes are at the origin."""
        sink = jax.tree.map(lambda _: 0, rows)
        if isinstance(rows, Futures):
            sink = sink._replace(chances=1 / rows.chances.shape[-1])
        return sides(rows, sink if self.spec.episodic else None)

    def step(self, state: PsiState, groups: Transitions) -> tuple[PsiState, Scalar]:
        new, loss, _ = self.descend(state, groups, _RATE(state.steps / self.num_steps))
        # Up to γ = 0.9 the head can reach any distance as it is, and a gain would only add noise.
        most = jnp.maximum(jnp.log(0.1 / (1 - self.gamma)), 0) / GAIN
        head = new.weights["head"]
        head["gain"] = jax.tree.map(lambda gain: gain.clip(0, most), head["gain"])
        share = jnp.minimum(_FOLLOW / jnp.sqrt(1 - self.gamma), 1)
        new.target["head"] = optax.incremental_update(
            new.weights["head"], new.target["head"], share
        )
        return state._after(new, loss)

    def errors(self, state: PsiState, held_out: Transitions) -> Errors:
        return residual.by_groups(partial(self.misses, state._network()), held_out)

    def misses(self, psi: ParticlePsi, batch: Transitions) -> tuple[Pairs, Pairs]:
        latents = psi.latents(batch.observations)
        ours, theirs = self.sides(self.futures(psi, psi, latents, self.vectors(batch.actions)))
        each = psi.apart(ours.points[..., None, :], theirs.points[..., None, :, :])
        mean = (ours.chances[..., None] * theirs.chances[..., None, :] * each).sum((2, 3))
        then: Codes = jnp.where(batch.terminals[:, None], 0, psi.codes(batch.next_observations))
        recorded = Step(jnp.subtract(*self.sides(batch.rewards)), psi.apart(*self.sides(then)))
        steps = Step(ours.rewards - theirs.rewards, mean), recorded
        wanted = residual.targets(self.backup(psi, psi, latents), *steps, self.gamma)
        return psi.apart(*self.sides(psi.points(latents))) - wanted, wanted

    def margin(self, state: PsiState) -> Scalar:
        """A model that has had few steps can win by luck, since it sets the targets."""
        return jnp.maximum(super().margin(state), jax.lax.rsqrt(jnp.float32(state.steps)))

    def learned(self, state: PsiState, data: Transitions, held_out: Transitions) -> Learned:
        psi, shuffled = state._network(), np.random.default_rng(0).permutation(len(data))
        excess = _excess(self, psi, data[shuffled[:_SIZED]])
        checks = [Check(abs(excess) <= _MOST_EXCESS, partial(_wrong_size, excess))]
        if not (self.guesses or self.spec.on_policy):
            codes, actions = _all_latents(psi, data.observations), self.vectors(data.actions)
            checks.insert(0, every_action(codes, actions, self.choices, self.name, state._key))
        return Learned(psi, self.spec, checks=tuple(checks))

    def name(self, choice: int) -> str:
        """For a message."""
        if not self.spec.vectors:
            return str(self.choices[choice].argmax())
        return f"near {np.round(np.asarray(self.middle + self.width * self.choices[choice]), 2)}"


@jax.jit
def _all_latents(psi: ParticlePsi, observations: AnyArray) -> Latents:
    return in_blocks(psi.latents, observations)


@jax.jit
def _excess(method: Continuous, psi: ParticlePsi, data: Transitions) -> Scalar:
    return residual.excess(partial(method.misses, psi), data, method.gamma, method.scale)


def _wrong_size(excess: Scalar) -> ConvergenceError:
    return ConvergenceError(
        f"By its own equation, all of ψ's distances are too {'large' if excess > 0 else 'small'}, "
        f"by about {abs(excess):.0%}. Raise num_steps or lower gamma."
    )


def _far_apart(vectors: Float[Array, "n action"], count: int) -> Float[Array, "count action"]:
    """Each is the farthest from those before it, so extremes come first. They often part most."""

    def pick(gaps: Array, _: None) -> tuple[Array, Array]:
        chosen = vectors[gaps.argmax()]
        return jnp.minimum(gaps, ((vectors - chosen) ** 2).sum(1)), chosen

    return jax.lax.scan(pick, (vectors**2).sum(1) + 4 * (vectors**2).sum(1).max(), length=count)[1]
