"""The default way to learn ψ from pairs of single steps, as is right in a deterministic process."""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Scalar, ScalarLike

from hodojax._runtime.training import warm_up_and_decay
from hodojax.experience.transitions import Transitions
from hodojax.neural.loss import all_pairs, psi_loss, psi_targets
from hodojax.neural.method import Method, PsiState, Spec
from hodojax.neural.psi import LEVEL, Psi
from hodojax.neural.residual import Errors

_RATE = warm_up_and_decay(5e-4, 0.01, 2)
_FOLLOW = 0.7  # How far the target network moves towards ψ in each step.
_CHECKED = 256


class Independent(Method):
    usual_steps, batch_size, groups = 16_000, 32, 4
    by_action, repeats = True, False

    @classmethod
    def network(cls, spec: Spec, sample: Array, **shared: Any) -> Psi:
        return Psi(sample, spec.num_actions, episodic=spec.episodic, **shared)

    def loss(self, psi: Psi, state: PsiState, batch: Transitions) -> Scalar:
        return self.error(psi, state._network(state._learning.target), batch)

    def step(self, state: PsiState, groups: Transitions) -> tuple[PsiState, Scalar]:
        """By SOAP, in units of the rewards' range."""
        unit = self.unit
        new, loss, gradient = self.descend(state, groups, _RATE(state.steps / self.num_steps), unit)
        # The level's curvature is known, and it may have far to go.
        new.weights["level"] = jax.tree.map(
            lambda level, slope: level - slope * 0.4 * min(slope.size, len(groups)) / LEVEL**2,
            state._learning.weights["level"],
            gradient["level"],
        )
        target = optax.incremental_update(new.weights, new.target, jnp.float32(_FOLLOW))
        return state._after(new._replace(target=target), loss * unit**2)

    def errors(self, state: PsiState, held_out: Transitions) -> Errors:
        psi, some = state._network(), held_out[:_CHECKED]
        wanted, weights, outputs = psi_targets(
            psi, some, self.gamma, self.spec.on_policy, self.limit
        )
        return Errors.of(
            all_pairs(psi, psi.codes(some.observations), outputs) - wanted, wanted, weights
        )

    def error(self, psi: Psi, target: Psi, batch: Transitions, beta: ScalarLike = 1.0) -> Scalar:
        settings: dict = {"on_policy": self.spec.on_policy, "limit": self.limit, "beta": beta}
        return psi_loss(psi, target, batch, self.gamma, **settings)
