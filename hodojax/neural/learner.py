"""`PsiLearner`: the recipe of `train_psi`, a step at a time."""

from collections.abc import Iterable
from typing import Literal, get_args

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Bool, PRNGKeyArray, Scalar, ScalarLike

from hodojax._runtime import checks
from hodojax._runtime.arrays import AnyArray, fixed_sample, is_traced
from hodojax._runtime.checkpoints import About
from hodojax._runtime.failure import ConvergenceError, failed
from hodojax._runtime.memory import require_memory
from hodojax.experience.transitions import Transitions, check_numbered_actions
from hodojax.neural.abstraction import set_distances
from hodojax.neural.buffers import Recording, sample_of
from hodojax.neural.loss import psi_loss
from hodojax.neural.prototypes import PrototypePsi
from hodojax.neural.recipes import OPTIMAL, RECIPES
from hodojax.neural.trained import History, TrainedPsi, build, pairwise
from hodojax.neural.updates import Learning, PsiState, Task, update

Coupling = Literal["auto", "optimal", "independent"]
Reference = tuple[AnyArray, AnyArray]

_CHECKED = 512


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
        recording = checked_recording(transitions, on_policy)
        optimal = is_optimal(coupling, config, recording)
        checks.check_scalar(gamma, "gamma", 0, 1, "[)")
        recipe = OPTIMAL if optimal else RECIPES[config]
        length = recipe.num_steps if num_steps is None else num_steps
        checks.check_count(length, "num_steps")
        if batch_size is not None:
            checks.check_count(batch_size, "batch_size", 2)
            require_memory(1e4 * batch_size**2, "A batch of that size", "Lower batch_size.")
            recipe = recipe._replace(batch=int(batch_size))
        if num_prototypes is not None:
            checks.check_count(num_prototypes, "num_prototypes")
        if encoder is not None:
            checks.check_instance(encoder, "encoder", nnx.Module)
        about = _describe(recording, config, num_actions, encoder)
        about |= {"prototypes": 0} if optimal else {}
        # A traced γ cannot be seen, so the paper's stands in for it.
        recipe.warn_if_short(length, 0.99 if is_traced(gamma) else float(np.asarray(gamma)))

        rewards = jnp.asarray(transitions.rewards)
        spread = jnp.ptp(jnp.pad(rewards, (0, int(about["episodic"])))).astype(jnp.float32)
        numbers = jnp.float32(gamma), jnp.float32(spread / (1 - gamma)), jnp.float32(rewards.mean())
        self._task = Task(*numbers, jnp.int32(length), recipe, recording.on_policy, optimal)
        self._start = jnp.asarray(sample_of(transitions.observations)), spread, encoder
        self._about, self._num_prototypes = tuple(about.items()), num_prototypes

    @property
    def coupling(self) -> str:
        """The one in use: "optimal" or "independent"."""
        return "optimal" if self._task.optimal else "independent"

    @property
    def num_steps(self) -> int:
        """How many calls of `step` its schedule is for."""
        return int(self._task.num_steps)

    def init(self, key: PRNGKeyArray) -> PsiState:
        """New weights."""
        checks.check_key(key)
        for_weights, for_batches = jax.random.split(key)
        psi = build(dict(self._about), *self._start, for_weights)
        graph, weights, *fixed = nnx.split(psi, nnx.Param, ...)
        learning = Learning(weights, weights, self._task.recipe.optimiser.init(weights))
        seed = jax.random.bits(for_batches, (), jnp.uint32)
        return PsiState(jnp.int32(0), jnp.float32(0), learning, fixed[0], seed, graph)

    def step(self, state: PsiState, batch: Transitions) -> tuple[PsiState, Scalar]:
        """One update from a random batch, and its loss. `train_psi` takes 128, or 256 if optimal.

        The loss has a derivative in the batch's observations. If your own encoder made them, add
        it to your own loss, and that encoder learns from it too.
        """
        self._check(state, batch, "batch")
        return update(self._task, state, batch)

    def result(self, state: PsiState, transitions: Transitions) -> TrainedPsi:
        """The learned distance.

        The optimal coupling counts its model from `transitions`, so pass all that you have. The
        independent one measures its Bellman error on some of them.
        """
        self._check(state, transitions, "transitions")
        task, psi, about = self._task, state._network(), dict(self._about)
        checked = transitions[fixed_sample(len(transitions), _CHECKED)]
        history = jax.tree.map(lambda x: x[None], record(task, checked, None, state))
        require_stable(task, history)
        stable = is_stable(task, history) & (task.gamma >= 0) & (task.gamma < 1)
        if isinstance(psi, PrototypePsi):
            Recording(transitions, task.on_policy)  # Refuses what is not finite.
            settings = task.gamma, task.centre, task.on_policy, self._num_prototypes
            stable &= set_distances(psi, transitions, state._key, *settings)
            about["prototypes"] = psi.table.shape[0]
            if failed(stable):
                raise ConvergenceError("The prototypes' metric is not proven to 1%; lower gamma.")
        graph, whole = nnx.split(psi)
        return TrainedPsi(history, stable, whole, graph, tuple(about.items()))

    def _check(self, state: PsiState, data: Transitions, name: str) -> None:
        about = dict(self._about)
        checks.check_instance(state, "state", PsiState)
        checks.check_instance(data, name, Transitions)
        check_numbered_actions(data)
        checks.check_shape(
            data.observations, f"The observations of {name}", (None, *about["shape"])
        )
        if not (about["on_policy"] or is_traced(data.actions)):
            most = about["num_actions"] - 1
            checks.check_indices(np.asarray(data.actions), "action", 0, most, ("transition",))
        ends = not is_traced(data.terminals) and np.asarray(data.terminals).any()
        if ends and not (about["episodic"] or self._task.optimal):
            raise ValueError(f"{name} has a terminal step; so must the learner's own transitions.")

    def __repr__(self) -> str:
        return f"PsiLearner(coupling={self.coupling!r}, on_policy={self._task.on_policy})"

    def tree_flatten(self) -> tuple[tuple, tuple]:
        return (self._task, self._start), (self._about, self._num_prototypes)

    @classmethod
    def tree_unflatten(cls, static: tuple, leaves: Iterable) -> "PsiLearner":
        learner = object.__new__(cls)
        (learner._task, learner._start), (learner._about, learner._num_prototypes) = leaves, static
        return learner


def checked_recording(transitions: Transitions, on_policy: bool) -> Recording:
    checks.check_instance(transitions, "transitions", Transitions)
    return Recording(transitions, checks.check_flag(on_policy, "on_policy"))


def is_optimal(coupling: Coupling, config: str, recording: Recording) -> bool:
    checks.check_choice(coupling, "coupling", get_args(Coupling))
    checks.check_choice(config, "config", RECIPES)
    if config == "default":
        return coupling == "optimal" or (coupling == "auto" and recording.shows_chance())
    if coupling == "optimal":
        raise ValueError("The paper's configurations couple independently; use config='default'.")
    if coupling == "auto":
        recording.warn_of_chance()
    return False


@jax.jit
def record(
    task: Task, held_out: Transitions, reference: Reference | None, state: PsiState
) -> History:
    """One entry of the history."""
    psi, unknown = state._network(), jnp.float32(jnp.nan)
    if task.optimal:
        return History(state.steps, state.loss, unknown, unknown, unknown)
    residual = psi_loss(psi, psi, held_out, task.gamma, on_policy=task.on_policy, limit=task.limit)
    errors = unknown[None]
    if reference is not None:
        errors = abs(pairwise(psi, reference[0], reference[0]) - reference[1])
    return History(state.steps, state.loss, jnp.sqrt(residual), errors.mean(), errors.max())


def is_stable(task: Task, history: History) -> Bool[Array, ""]:
    """An error far beyond the greatest possible distance is no fit at all."""
    if task.optimal:
        return jnp.isfinite(history.loss[-1])
    return jnp.asarray(history.bellman_error[-1] <= 10 * task.limit + 10)


def require_stable(task: Task, history: History) -> None:
    if failed(is_stable(task, history)):
        raise ConvergenceError(
            f"Training diverged by step {history.steps[-1]:,}: the loss is "
            f"{history.loss[-1]:.3g}, and no distance can exceed {task.limit:.3g}. Use "
            "config='default', check the encoder's scale, or lower gamma."
        )


def _describe(
    recording: Recording, config: str, num_actions: int | None, encoder: nnx.Module | None
) -> About:
    """All that rebuilds the network."""
    data = recording.data
    if num_actions is not None:
        checks.check_count(num_actions, "num_actions")
    if recording.on_policy:
        num_actions = 1
    else:
        if num_actions is None and is_traced(data.actions):
            raise ValueError("The actions are traced, so pass num_actions.")
        actions = data.actions if is_traced(data.actions) else np.asarray(data.actions)
        num_actions = int(num_actions or actions.max().item() + 1)
        checks.check_scalar(num_actions, "The number of actions", 1, 1024)
        checks.check_indices(actions, "action", 0, num_actions - 1, ("transition",))
    return {
        "config": config,
        "on_policy": recording.on_policy,
        "shape": tuple(data.observations.shape[1:]),
        "dtype": str(data.observations.dtype),
        "num_actions": num_actions,
        "episodic": is_traced(data.terminals) or bool(np.asarray(data.terminals).any()),
        "encoder": encoder is not None,
    }
