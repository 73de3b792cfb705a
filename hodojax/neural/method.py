"""What all ways of learning share: their settings, their state, and a step of descent."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jax.sharding import Mesh
from jaxtyping import Array, PRNGKeyArray, Scalar, ScalarLike

from hodojax._numerics.soap import scale_by_soap
from hodojax._runtime import checks
from hodojax._runtime.arrays import AnyArray, fixed_sample, is_traced
from hodojax._runtime.memory import block_size, require_memory
from hodojax._runtime.results import result
from hodojax._runtime.training import apply_gradient
from hodojax.experience.transitions import Transitions
from hodojax.neural.buffers import Recording, check_actions, with_one_action
from hodojax.neural.psi import Psi
from hodojax.neural.residual import Errors


class Spec(NamedTuple):
    """All that rebuilds a network, as a checkpoint holds it."""

    config: str
    on_policy: bool
    shape: tuple[int, ...]
    dtype: str
    num_actions: int
    episodic: bool
    encoder: bool
    prototypes: int | None = None  # How many, if it has them; 0 until they are chosen.
    particles: bool | None = None
    vectors: bool | None = None  # Whether actions are, in which case `num_actions` is their length.
    edges: bool | None = None  # Whether the inputs pass through learned thresholds.

    @property
    def coupling(self) -> str:
        return "independent" if self.states is None else "optimal"

    @property
    def states(self) -> str | None:
        return "continuous" if self.particles else None if self.prototypes is None else "discrete"


class Check(NamedTuple):
    passed: AnyArray
    complaint: Callable[[], Exception]


class Learned(NamedTuple):
    network: Psi
    spec: Spec
    errors: Errors | None = None  # Unless they are those of the last step.
    proven: AnyArray = True
    checks: tuple[Check, ...] = ()  # Those that `throw=False` waives.


class Learning(NamedTuple):
    weights: nnx.State
    target: nnx.State
    moments: optax.OptState


@result
class PsiState:
    """Where a `PsiLearner` is, after `steps` updates of which the last had `loss`."""

    steps: Scalar
    loss: Scalar
    _learning: Learning
    _fixed: nnx.State  # The network's state that is not trained.
    _seed: Scalar
    _graph: nnx.GraphDef = jax.tree.static()

    def _network(self, weights: nnx.State | None = None) -> Any:
        weights = self._learning.weights if weights is None else weights
        return nnx.merge(self._graph, weights, self._fixed, copy=True)

    def _after(self, learning: Learning, loss: Scalar) -> tuple["PsiState", Scalar]:
        """The next state, and the loss, which alone has a derivative in the batch."""
        after = replace(self, steps=self.steps + 1, loss=jnp.float32(loss), _learning=learning)
        return jax.lax.stop_gradient(after), loss

    @property
    def _key(self) -> PRNGKeyArray:
        return jax.random.fold_in(jax.random.key(self._seed), self.steps)


class Method(nnx.Pytree):
    """All that stays the same throughout a run. The arguments are those of `train_psi`.

    A way of learning sets the variables below. It adds `loss(psi, state, batch)`,
    `step(state, groups)` for transitions [groups, batch_size], and `errors(state, held_out)`.
    """

    network: ClassVar[Callable[..., Psi]]  # From (spec, sample), and the keywords of `Psi`.
    loss: ClassVar[Callable[..., Scalar]]
    step: ClassVar[Callable[..., tuple[PsiState, Scalar]]]
    errors: ClassVar[Callable[..., Errors]]
    config = "default"
    optimiser = scale_by_soap()
    usual_steps: ClassVar[int]
    batch_size: int
    groups = 1
    by_action = False  # Off-policy, each group has one action, since other pairs would be wasted.
    sweeps = True  # A batch that can hold all its rows has each in turn.
    repeats = True  # It needs every step, and not just one of each kind.
    tentative = False  # Its result is None if the states do not suit it.
    guesses = False  # It may take an action that some states lack from other states.
    prototypes: int | None = None  # As in `Spec`.
    particles: bool | None = None
    mesh: Mesh | None = None  # The devices to split a batch over.

    def __init__(
        self,
        recording: Recording,
        gamma: ScalarLike,
        num_steps: int | None,
        encoder: nnx.Module | None,
        num_prototypes: int | None,
        batch_size: int | None = None,
    ) -> None:
        checks.check_scalar(gamma, "gamma", 0, 1, "[)")
        checks.check_instance(encoder, "encoder", nnx.Module | None)
        self.encoder = encoder
        self.num_prototypes = checks.count_or(num_prototypes, "num_prototypes", None)
        if batch_size is not None:
            checks.check_count(batch_size, "batch_size", 2)
            require_memory(1e4 * batch_size**2, "A batch of that size", "Lower batch_size.")
            self.batch_size = int(batch_size)
        asked = checks.count_or(num_steps, "num_steps", None)
        self.num_steps: AnyArray = np.array(self.steps_for(recording, asked), np.int32)
        seen, rewards = recording.data.observations, jnp.asarray(recording.data.rewards)
        on_policy = recording.on_policy
        form = seen.shape[1:], str(seen.dtype), recording.num_actions, recording.episodic
        kind = self.prototypes, self.particles, recording.vectors or None
        self.spec = Spec(self.config, on_policy, *form, encoder is not None, *kind)
        self.by_action &= not on_policy
        enough = max(block_size(seen[0].size, 8192, 2**24), 2)  # To set the network's scale.
        self.sample = jnp.asarray(seen[fixed_sample(len(seen), enough)])
        self.scale = jnp.ptp(jnp.pad(rewards, (0, int(recording.episodic)))).astype(jnp.float32)
        self.limit = jnp.float32(self.scale / (1 - gamma))  # No distance is greater.
        self.gamma, self.centre = jnp.float32(gamma), jnp.float32(rewards.mean())

    def steps_for(self, recording: Recording, asked: int | None) -> int:
        return asked or self.usual_steps

    @property
    def unit(self) -> Scalar:
        """The range of the rewards, if they have one."""
        return jnp.where(self.scale > 0, self.scale, 1)

    @classmethod
    def build(
        cls, spec: Spec, sample: Array, scale: Scalar, encoder: nnx.Module | None, key: PRNGKeyArray
    ) -> Psi:
        """A new network, around a copy of the encoder."""
        if encoder is not None:
            encoder = nnx.clone(encoder)
            encoder.eval()
        return cls.network(spec, sample, rngs=nnx.Rngs(key), scale=scale, encoder=encoder)

    def init(self, key: PRNGKeyArray) -> PsiState:
        checks.check_key(key)
        for_weights, for_batches = jax.random.split(key)
        psi = self.build(self.spec, self.sample, self.scale, self.encoder, for_weights)
        graph, weights, *fixed = nnx.split(psi, nnx.Param, ...)
        learning = Learning(weights, weights, self.optimiser.init(weights))
        seed = jax.random.bits(for_batches, (), jnp.uint32)
        return PsiState(jnp.int32(0), jnp.float32(0), learning, fixed[0], seed, graph)

    def descend(
        self, state: PsiState, groups: Transitions, rate: ScalarLike, unit: ScalarLike = 1.0
    ) -> tuple[Learning, Scalar, nnx.State]:
        """New weights and moments, and the groups' mean loss and its gradient, in squared units."""
        state = jax.lax.stop_gradient(state)
        weights, target, moments = state._learning

        def mean(weights: nnx.State) -> Scalar:
            each = jax.vmap(lambda batch: self.loss(state._network(weights), state, batch))
            return each(groups).mean() / unit**2

        loss, gradient = jax.value_and_grad(mean)(weights)
        gradient = jax.lax.stop_gradient(gradient)
        weights, moments = apply_gradient(self.optimiser, rate, (weights, moments), gradient)
        return Learning(weights, target, moments), loss, gradient

    def margin(self, state: PsiState) -> ScalarLike:
        """The share by which its Bellman error must be below a constant's."""
        return 0.02

    def learned(self, state: PsiState, data: Transitions, held_out: Transitions) -> Learned | None:
        return Learned(state._network(), self.spec)

    def checked(self, data: Transitions, name: str) -> Transitions:
        """Those transitions as the network takes them, if it can."""
        checks.check_instance(data, name, Transitions)
        spec, ends = self.spec, data.terminals
        data = with_one_action(data) if spec.on_policy else data
        check_actions(data, spec.num_actions, bool(spec.vectors))
        checks.check_shape(data.observations, f"The observations of {name}", (None, *spec.shape))
        if not (spec.episodic or is_traced(ends)) and np.any(ends):
            raise ValueError(f"{name} has a terminal step; so must the learner's own transitions.")
        return data
