"""The choice of a way to learn ψ, the checks on its progress, and `PsiLearner`."""

import warnings
from collections.abc import Iterable
from typing import Any, Literal, get_args

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Bool, PRNGKeyArray, Scalar, ScalarLike

from hodojax._runtime import checks
from hodojax._runtime.arrays import AnyArray, fixed_sample, is_traced
from hodojax._runtime.failure import ConvergenceError, failed
from hodojax.experience.transitions import Transitions
from hodojax.neural.abstraction import Counted
from hodojax.neural.buffers import Recording, check_finite
from hodojax.neural.independent import Independent
from hodojax.neural.method import PsiState, Spec
from hodojax.neural.paper import AtariPaper, NoisyPaper, Paper
from hodojax.neural.psi import Psi, between
from hodojax.neural.trained import History, TrainedPsi

Coupling = Literal["auto", "optimal", "independent"]
Reference = tuple[AnyArray, AnyArray]
PsiMethod = Independent | Counted

PAPERS = {paper.config: paper for paper in (Paper, NoisyPaper, AtariPaper)}
CHECKED = 512


def method_of(spec: Spec) -> type[PsiMethod]:
    """The method that made a stored network."""
    return PAPERS.get(spec.config, Independent) if spec.prototypes is None else Counted


def choose(
    recording: Recording, coupling: Coupling, config: str, gamma: ScalarLike, *options: Any
) -> PsiMethod:
    """The method for these transitions, with the `options` of `Method`."""
    checks.check_choice(coupling, "coupling", get_args(Coupling))
    checks.check_choice(config, "config", ["default", *PAPERS])
    chance = coupling == "auto" and recording.shows_chance()
    if config == "default":
        kind = Counted if chance or coupling == "optimal" else Independent
        return kind(recording, gamma, *options)
    if coupling == "optimal":
        raise ValueError("The paper's configurations couple independently; use config='default'.")
    if chance:
        warnings.warn(
            "These transitions show chance. This run assumes that the process"
            f"{' and the policy are' if recording.on_policy else ' is'} deterministic, and "
            "overestimates otherwise. Start a new one with config='default'.",
            stacklevel=3,
        )
    paper = PAPERS[config](recording, gamma, *options)
    # A traced γ cannot be seen, so the paper's stands in for it.
    paper.warn_if_short(0.99 if is_traced(gamma) else float(np.asarray(gamma)))
    return paper


@jax.tree_util.register_pytree_node_class
class PsiLearner:
    """Trains ψ inside your own loop: `init`, then `num_steps` calls of `step`, then `result`.

    Args:
        transitions: a sample, which sets the shapes and scales, and from which "auto" chooses.
        num_steps: the length of the schedule, at whose end the learning rate is 0.
        batch_size: how many transitions are paired with each other; a larger batch is split.

    The other arguments are those of `train_psi`.
    """

    def __init__(
        self,
        transitions: Transitions,
        gamma: ScalarLike,
        *,
        on_policy: bool = False,
        coupling: Coupling = "auto",
        num_steps: int | None = None,
        batch_size: int | None = None,
        config: str = "default",
        encoder: nnx.Module | None = None,
        num_actions: int | None = None,
        num_prototypes: int | None = None,
    ) -> None:
        recording = Recording(transitions, on_policy, num_actions)
        options = num_steps, encoder, num_prototypes, batch_size
        self._method = choose(recording, coupling, config, gamma, *options)

    @property
    def coupling(self) -> str:
        """The one in use: "optimal" or "independent"."""
        return self._method.spec.coupling

    @property
    def num_steps(self) -> int:
        """How many calls of `step` its schedule is for."""
        return int(self._method.num_steps)

    def init(self, key: PRNGKeyArray) -> PsiState:
        """New weights."""
        return self._method.init(key)

    def step(self, state: PsiState, batch: Transitions) -> tuple[PsiState, Scalar]:
        """One update from a random batch, and its loss. `train_psi` takes 128, or 256 if optimal.

        The loss has a derivative in the batch's observations. If your own encoder made them, add
        it to your own loss, and that encoder learns from it too.
        """
        checks.check_instance(state, "state", PsiState)
        self._method.check(batch, "batch")
        return _step(self._method, state, batch)

    def result(self, state: PsiState, transitions: Transitions) -> TrainedPsi:
        """The learned distance.

        The optimal coupling counts its model from `transitions`, so pass all that you have. The
        independent one measures its Bellman error on some of them.
        """
        checks.check_instance(state, "state", PsiState)
        self._method.check(transitions, "transitions")
        check_finite(transitions)
        some = transitions[fixed_sample(len(transitions), CHECKED)]
        last = record(self._method, some, None, state, state.steps, state.loss)
        return finish(self._method, state, transitions, jax.tree.map(jnp.atleast_1d, last))

    def __repr__(self) -> str:
        return f"PsiLearner(coupling={self.coupling!r}, on_policy={self._method.spec.on_policy})"

    def tree_flatten(self) -> tuple[tuple[PsiMethod], None]:
        return (self._method,), None

    @classmethod
    def tree_unflatten(cls, _: None, children: Iterable[PsiMethod]) -> "PsiLearner":
        learner = object.__new__(cls)
        (learner._method,) = children
        return learner


@jax.jit
def _step(method: PsiMethod, state: PsiState, batch: Transitions) -> tuple[PsiState, Scalar]:
    """Pairs are made within groups, of which the last is filled from the first."""
    count = max(len(batch) // method.batch_size, 1)
    rows = jnp.arange(-(-len(batch) // count) * count).reshape(count, -1) % len(batch)
    return method.step(state, batch[jnp.argsort(batch.actions)[rows] if method.by_action else rows])


@jax.jit
def record(
    method: PsiMethod,
    held_out: Transitions,
    reference: Reference | None,
    state: PsiState,
    steps: Scalar,
    loss: Scalar,
) -> History:
    """One entry of the history."""
    errors = errors_of(state._network(), reference)
    return History(steps, loss, method.bellman_error(state, held_out), *errors)


def errors_of(psi: Psi, reference: Reference | None) -> tuple[Scalar, Scalar]:
    """The mean and the largest."""
    if reference is None:
        return jnp.float32(jnp.nan), jnp.float32(jnp.nan)
    errors = abs(between(psi, True, x=reference[0], y=reference[0]) - reference[1])
    return errors.mean(), errors.max()


def require_stable(method: PsiMethod, history: History) -> Bool[Array, ""]:
    """Whether it has not diverged. Where that can be seen, it raises."""
    if failed(stable := method.is_stable(history.loss[-1], history.bellman_error[-1])):
        raise ConvergenceError(
            f"Training diverged by step {history.steps[-1]:,}: the loss is "
            f"{history.loss[-1]:.3g}, and no distance can exceed {method.limit:.3g}. Use "
            "config='default', check the encoder's scale, or lower gamma."
        )
    return stable


def finish(method: PsiMethod, state: PsiState, data: Transitions, history: History) -> TrainedPsi:
    stable = require_stable(method, history) & (method.gamma >= 0) & (method.gamma < 1)
    network, spec, proven = method.result(state, data)
    return TrainedPsi(history, stable & proven, network, spec)
