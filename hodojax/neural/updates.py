"""One update of ψ's weights, as a pure function, for each way of training it."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import nnx
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import PRNGKeyArray, Scalar

from hodojax._runtime.results import result
from hodojax._runtime.training import apply_gradient, warm_up_and_decay
from hodojax.experience.transitions import Transitions
from hodojax.neural.loss import psi_loss
from hodojax.neural.prototypes import PrototypePsi, prediction_loss
from hodojax.neural.psi import LEVEL, Psi
from hodojax.neural.recipes import Recipe

_FOLLOW = 0.7  # How far the default's target network moves towards ψ in each step.


@result
class Task:
    """All that stays the same throughout a run."""

    gamma: Scalar
    limit: Scalar  # The greatest distance that the rewards allow.
    centre: Scalar  # The mean reward.
    num_steps: Scalar
    recipe: Recipe = jax.tree.static()
    on_policy: bool = jax.tree.static()
    optimal: bool = jax.tree.static()
    mesh: Mesh | None = jax.tree.static(default=None)

    @property
    def by_action(self) -> bool:
        """Whether pairs of different actions would be wasted."""
        return not (self.recipe.hidden or self.on_policy or self.optimal)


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
    _graph: nnx.GraphDef[Psi] = jax.tree.static()

    def _network(self, weights: nnx.State | None = None) -> Psi:
        weights = self._learning.weights if weights is None else weights
        return nnx.merge(self._graph, weights, self._fixed, copy=True)

    @property
    def _key(self) -> PRNGKeyArray:
        return jax.random.fold_in(jax.random.key(self._seed), self.steps)


@jax.jit
def update(task: Task, state: PsiState, batch: Transitions) -> tuple[PsiState, Scalar]:
    """The next state, and the loss, which alone has a derivative in the batch."""
    method = _predictive if task.optimal else _paper if task.recipe.hidden else _default
    state = jax.lax.stop_gradient(state)
    learning, loss = method(task, state, _grouped(task, state, batch))
    after = replace(state, steps=state.steps + 1, loss=jnp.float32(loss), _learning=learning)
    return jax.lax.stop_gradient(after), loss


def _predictive(task: Task, state: PsiState, groups: Transitions) -> tuple[Learning, Scalar]:
    def loss(psi: Psi, batch: Transitions) -> Scalar:
        assert isinstance(psi, PrototypePsi)
        return prediction_loss(psi, batch, task.centre, task.on_policy)

    value, gradient = _gradient(loss, state, groups)
    weights, moments = _descend(task, state, gradient, _rate(task, state, 1))
    return Learning(weights, state._learning.target, moments), value


def _default(task: Task, state: PsiState, groups: Transitions) -> tuple[Learning, Scalar]:
    """By SOAP, in units of the rewards' range."""
    old, unit = state._learning, jnp.where(task.limit > 0, task.limit * (1 - task.gamma), 1)
    loss, gradient = _gradient(_bellman(task, state), state, groups, unit)
    weights, moments = _descend(task, state, gradient, _rate(task, state, 2))
    # The level's curvature is known, and it may have far to go.
    weights["level"] = jax.tree.map(
        lambda level, slope: level - slope * 0.4 * min(slope.size, len(groups)) / LEVEL**2,
        old.weights["level"],
        gradient["level"],
    )
    target = optax.incremental_update(weights, old.target, jnp.float32(_FOLLOW))
    return Learning(weights, target, moments), loss * unit**2


def _paper(task: Task, state: PsiState, groups: Transitions) -> tuple[Learning, Scalar]:
    """By Adam. The target network is a copy that is trusted ever more."""
    recipe = task.recipe
    copies, after = (recipe.copies(state.steps + more, task.num_steps) for more in (0, 1))
    loss, gradient = _gradient(_bellman(task, state, 1 - recipe.ramp**copies), state, groups)
    weights, moments = _descend(task, state, gradient, recipe.rate)
    target = optax.incremental_update(weights, state._learning.target, jnp.float32(after - copies))
    return Learning(weights, target, moments), loss


Loss = Callable[[Psi, Transitions], Scalar]


def _bellman(task: Task, state: PsiState, beta: Scalar | float = 1.0) -> Loss:
    def loss(psi: Psi, batch: Transitions) -> Scalar:
        target = state._network(state._learning.target)
        return psi_loss(
            psi, target, batch, task.gamma, on_policy=task.on_policy, limit=task.limit, beta=beta
        )

    return loss


def _gradient(
    loss: Loss, state: PsiState, groups: Transitions, unit: Scalar | float = 1.0
) -> tuple[Scalar, nnx.State]:
    def mean(weights: nnx.State) -> Scalar:
        return jax.vmap(lambda batch: loss(state._network(weights), batch))(groups).mean() / unit**2

    value, gradient = jax.value_and_grad(mean)(state._learning.weights)
    return value, jax.lax.stop_gradient(gradient)


def _rate(task: Task, state: PsiState, power: int) -> Scalar:
    return jnp.asarray(
        warm_up_and_decay(task.recipe.rate, 0.01, power)(state.steps / task.num_steps)
    )


def _descend(
    task: Task, state: PsiState, gradient: nnx.State, rate: Scalar | float
) -> tuple[nnx.State, optax.OptState]:
    weights, _, moments = state._learning
    return apply_gradient(task.recipe.optimiser, rate, (weights, moments), gradient)


def _grouped(task: Task, state: PsiState, batch: Transitions) -> Transitions:
    """[groups, rows], within which pairs are made. The last group is filled from the first."""
    recipe, count = task.recipe, max(len(batch) // task.recipe.batch, 1)
    rows = jnp.arange(-(-len(batch) // count) * count).reshape(count, -1) % len(batch)
    groups = batch[jnp.argsort(batch.actions)[rows] if task.by_action else rows]
    if task.mesh is not None:
        split = NamedSharding(task.mesh, PartitionSpec(None, "work"))
        groups = jax.lax.with_sharding_constraint(groups, split)
    if recipe.noise:
        key = jax.random.split(state._key, 3)[2]
        noise = jax.random.normal(key, groups.observations.shape).clip(-3, 3)
        for name in ("observations", "next_observations"):
            vars(groups)[name] += recipe.noise * noise
    return groups
