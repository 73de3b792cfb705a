"""Learning ψ as Castro (2020) did: by Adam, against a copy that is trusted ever more."""

import warnings
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Scalar

from hodojax._runtime.arrays import AnyArray, namespace
from hodojax._runtime.failure import callers_level
from hodojax.experience.transitions import Transitions
from hodojax.neural.independent import Independent
from hodojax.neural.method import PsiState, Spec
from hodojax.neural.psi import PaperPsi, Psi

_NEAR_ENOUGH = 0.95


class Paper(Independent):
    """Its experiment on a grid."""

    config, usual_steps, batch_size, groups = "paper-grid", 240_000, 256, 1
    by_action = sweeps = False
    optimiser, rate = optax.scale_by_adam(), 0.01
    hidden: tuple[int, ...] = (729,)
    rescale = True
    period, period_doubles = 500, True  # The steps between copies, which may double halfway.
    ramp = 0.9  # β = 1 − rampᵏ after the kth copy.

    @classmethod
    def network(cls, spec: Spec, sample: Array, **shared: Any) -> Psi:
        if spec.encoder:
            raise ValueError("The paper's network has no encoder; pass features as observations.")
        episodic, rngs = spec.episodic, shared["rngs"]
        return PaperPsi(sample, cls.hidden, rescale=cls.rescale, episodic=episodic, rngs=rngs)

    def loss(self, psi: Psi, state: PsiState, batch: Transitions) -> Scalar:
        beta = 1 - self.ramp ** self.copies(state.steps, self.num_steps)
        return self.error(psi, state._network(state._learning.target), batch, beta)

    def step(self, state: PsiState, groups: Transitions) -> tuple[PsiState, Scalar]:
        new, loss, _ = self.descend(state, groups, self.rate)
        before, after = (self.copies(state.steps + more, self.num_steps) for more in (0, 1))
        target = optax.incremental_update(new.weights, new.target, jnp.float32(after - before))
        return state._after(new._replace(target=target), loss)

    @classmethod
    def copies(cls, done: AnyArray, num_steps: AnyArray) -> AnyArray:
        """How often the target network was replaced in the first `done` steps of a run."""
        early = namespace(done).minimum(done, num_steps // 2) if cls.period_doubles else done
        return early // cls.period + done // (2 * cls.period) - early // (2 * cls.period)

    def warn_if_short(self, gamma: float) -> None:
        """Each copy is one backup with the discount γβ, so a run limits how large ψ can grow."""

        def betas(steps: int) -> np.ndarray:
            return 1 - self.ramp ** np.arange(self.copies(steps - 1, steps) + 1)

        def reach(steps: int) -> float:
            return (1 - gamma) * (1 + np.cumprod(gamma * betas(steps)[::-1]).sum())

        if reach(num_steps := int(self.num_steps)) >= _NEAR_ENOUGH:
            return
        longer = (1000 << doublings for doublings in range(18))
        enough = next((steps for steps in longer if reach(steps) >= _NEAR_ENOUGH), None)
        warnings.warn(
            f"These {num_steps:,} steps end at β = {betas(num_steps)[-1]:.3g}, too soon for "
            f"γ = {gamma:g}: distances may reach only {100 * reach(num_steps):.2g}% of their true "
            f"size. {f'Raise num_steps to {enough:,}' if enough else 'Lower gamma'}, or use "
            "config='default'.",
            stacklevel=callers_level(),
        )


class NoisyPaper(Paper):
    """Both ends of a step get the same noise, in the units of the input."""

    config = "paper-grid-noisy"

    def step(self, state: PsiState, groups: Transitions) -> tuple[PsiState, Scalar]:
        key = jax.random.split(state._key, 3)[2]
        noise = 0.1 * jax.random.normal(key, groups.observations.shape).clip(-3, 3)
        noisy = jax.vmap(lambda batch, shift: batch.map(lambda x: x + shift))(groups, noise)
        return super().step(state, noisy)


class AtariPaper(Paper):
    """The published agent plays four steps for each update, and copies once in 500 of those."""

    config, usual_steps, batch_size = "paper-atari", 310_000, 128
    hidden, rescale = (16, 16), False
    optimiser, rate = optax.scale_by_adam(eps=1.5e-4), 7.5e-5
    period, period_doubles, ramp = 125, False, 0.99
