"""`PsiLearner`: the training of ψ, one step at a time."""

from collections.abc import Iterable

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import PRNGKeyArray, Scalar, ScalarLike

from hodojax._runtime import checks
from hodojax._runtime.arrays import is_eager
from hodojax._runtime.sharding import on_any_mesh
from hodojax.experience.transitions import Transitions
from hodojax.neural import choice, fitting
from hodojax.neural.buffers import Recording
from hodojax.neural.choice import Coupling, Options, States
from hodojax.neural.method import Method, PsiState
from hodojax.neural.shaping import shaping_loss
from hodojax.neural.trained import TrainedPsi


@jax.tree_util.register_pytree_node_class
class PsiLearner:
    """Trains ψ inside your own loop: `init`, then `num_steps` calls of `step`, then `result`.

    Args:
        transitions: a sample, which sets the shapes and scales, and from which "auto" chooses.
            Rewards far beyond its range need more steps. If it has no range, 1 stands in.
        num_steps: the length of the schedule, at whose end the learning rate is 0.
        batch_size: how many transitions make a group; a larger batch is split.

    The other arguments are those of `train_psi`.
    """

    def __init__(
        self,
        transitions: Transitions,
        gamma: ScalarLike,
        *,
        on_policy: bool = False,
        coupling: Coupling = "auto",
        states: States = "auto",
        num_steps: int | None = None,
        batch_size: int | None = None,
        config: str = "default",
        encoder: nnx.Module | None = None,
        num_actions: int | None = None,
        num_prototypes: int | None = None,
    ) -> None:
        recording = Recording(transitions, on_policy, num_actions)
        recording.more_actions = num_actions is not None
        options = Options(coupling, states, config, num_steps, encoder, num_prototypes, batch_size)
        options.check()
        self._method = method = on_any_mesh(choice.by_steps)(recording, gamma, options)
        # Later rewards may lie beyond the sample's, which may all be alike.
        method.scale, method.limit = method.unit, jnp.float32(jnp.inf)
        self._options = options._replace(num_steps=None, encoder=None, batch_size=None)

    @property
    def coupling(self) -> str:
        """The one in use: "optimal" or "independent"."""
        return self._method.spec.coupling

    @property
    def num_steps(self) -> int:
        """How many calls of `step` its schedule is for."""
        return int(self._method.num_steps)

    @on_any_mesh
    def init(self, key: PRNGKeyArray) -> PsiState:
        """New weights."""
        return self._method.init(key)

    @on_any_mesh
    def step(self, state: PsiState, batch: Transitions) -> tuple[PsiState, Scalar]:
        """One update from a random batch, and its loss. `train_psi` takes 128, or 256 if optimal.

        The loss has a derivative in the batch's observations. If your own encoder made them, add
        it to your own loss. With the optimal coupling it is already weighted for that, and draws
        their Euclidean distances towards a multiple of ψ; ψ's own loss is then `state.loss`.
        """
        checks.check_instance(state, "state", PsiState)
        return _step(self._method, state, self._method.checked(batch, "batch"))

    @on_any_mesh
    def result(
        self, state: PsiState, transitions: Transitions, *, throw: bool = True
    ) -> TrainedPsi:
        """The learned distance, with its Bellman error on some of `transitions`.

        If their states prove discrete, counting them is more accurate than what `step` learned, and
        is done in its place. So pass all that you have, unless `states` is "continuous".
        """
        checks.check_instance(state, "state", PsiState)
        method, spec, throw = self._method, self._method.spec, checks.check_flag(throw, "throw")
        data = method.checked(transitions, "transitions")
        recording = Recording(data, spec.on_policy, spec.num_actions)
        if found := self._counted(recording, state, throw):
            return found
        held_out = recording.data[recording.split()[1]]
        last = fitting.record(method, held_out, None, state, state.steps, state.loss)
        history = jax.tree.map(jnp.atleast_1d, last)
        trained = fitting.finish(method, state, recording.data, held_out, None, history, throw)
        assert trained is not None
        return trained

    def _counted(self, recording: Recording, state: PsiState, throw: bool) -> TrainedPsi | None:
        method, eager = self._method, is_eager(self, state, recording.data)
        options = self._options._replace(encoder=method.encoder)
        if self.coupling == "optimal":
            options = options._replace(coupling="optimal")
        elif not recording.shows_chance():
            return None
        if (counted := choice.by_counts(recording, method.gamma, options, eager)) is None:
            return None
        if eager:  # A short schedule shortens this run too.
            shortened = counted.steps_for(recording, self.num_steps)
            counted.num_steps = counted.num_steps.clip(max=shortened)
        found = fitting.Run(recording, state._key, eager, throw, progress=False).fit(counted)
        if found is None and self.coupling == "independent":
            raise ValueError(
                "The learner's sample was deterministic, and these transitions are not. Build "
                "it with coupling='optimal'."
            )
        return found

    def __repr__(self) -> str:
        return f"PsiLearner(coupling={self.coupling!r}, on_policy={self._method.spec.on_policy})"

    def tree_flatten(self) -> tuple[tuple[Method], Options]:
        return (self._method,), self._options

    @classmethod
    def tree_unflatten(cls, options: Options, children: Iterable[Method]) -> "PsiLearner":
        learner = object.__new__(cls)
        (learner._method,), learner._options = children, options
        return learner


@jax.jit
def _step(method: Method, state: PsiState, batch: Transitions) -> tuple[PsiState, Scalar]:
    """Pairs are made within groups, of which the last is filled from the first."""
    count = max(len(batch) // method.batch_size, 1)
    rows = jnp.arange(-(-len(batch) // count) * count).reshape(count, -1) % len(batch)
    groups = batch[jnp.argsort(batch.actions)[rows] if method.by_action else rows]
    after, loss = method.step(state, groups)
    if method.particles:
        loss = shaping_loss(state._network(), batch.observations, loss)
    return after, loss
