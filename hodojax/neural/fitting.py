"""A whole run of training ψ: batches, progress, checks, checkpoints and devices."""

import contextlib
import copy
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.tree_util import Partial
from jaxtyping import Array, Int, PRNGKeyArray, Scalar, ScalarLike

from hodojax._runtime import checks
from hodojax._runtime.arrays import Numbers, as_array, fixed_sample, is_eager
from hodojax._runtime.checkpoints import About, Checkpoints, fill, named_arrays
from hodojax._runtime.devices import WHOLE, Devices, leads, mesh_of, put
from hodojax._runtime.storage import PathLike
from hodojax._runtime.training import train
from hodojax.experience.transitions import Transitions
from hodojax.neural.buffers import draw, fingerprint
from hodojax.neural.learner import (
    Coupling,
    PsiLearner,
    Reference,
    checked_recording,
    is_optimal,
    record,
    require_stable,
)
from hodojax.neural.trained import History, TrainedPsi, saved_history
from hodojax.neural.updates import PsiState, Task


def train_psi(
    transitions: Transitions,
    key: PRNGKeyArray,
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
    validation: Transitions | None = None,
    reference: tuple[Numbers, Numbers] | None = None,
    out: PathLike | None = None,
    devices: Devices = None,
    progress: bool | None = None,
) -> TrainedPsi:
    """Learn the bisimulation metric of a process from its transitions.

    Divergence raises `ConvergenceError`; under a JAX transformation the distances are NaN.

    Args:
        on_policy: learn the distance under the policy that made the transitions.
        coupling: "optimal" learns the true metric of any process. "independent" pairs single
            samples, which is right only if they are deterministic. "auto" takes the first if the
            transitions show chance, and the second if they do not or are traced.
        num_steps, batch_size: gradient steps, and the transitions whose pairs make a batch; by
            default those of `config` and `coupling`.
        config: "default", or "paper-grid", "paper-grid-noisy" or "paper-atari" for Castro's (2020).
            Those warn if `num_steps` is too few for the distances to grow to their size.
        encoder: an `nnx.Module` from observations to features. A copy is trained with ψ.
        num_actions: needed only if the actions are traced.
        num_prototypes: the most states that the optimal coupling tells apart. By default each
            distinct observation if there are at most 1,024, and otherwise up to 256.
        validation: transitions for the independent coupling's Bellman error. By default 256 are
            held out, unless there are under 4,096 distinct ones.
        reference: observations [n, ...] and their exact distances [n, n], for `history`.
        out: a folder for checkpoints. The same call resumes, and `load_psi` reads it.
            Any other run is refused there.
        devices: those to split each batch over; by default all of this host's, outside `jit`.
    """
    recording = checked_recording(transitions, on_policy)
    checks.check_key(key)
    eager, shape = is_eager(transitions, key, gamma), transitions.observations.shape[1:]
    if out is not None and not eager:
        raise ValueError("Checkpoints cannot be written under jit or vmap; leave out out=.")
    store = None if out is None else Checkpoints(out, "psi", "out")
    optimal = is_optimal(coupling, config, recording)
    if optimal and coupling == "auto" and store and (begun := store.load()):
        optimal = "prototypes" in begun.about  # A run goes on as it began.
        if not optimal:
            recording.warn_of_chance()
    learner = PsiLearner(
        transitions,
        gamma,
        on_policy=on_policy,
        coupling="optimal" if optimal else "independent",
        num_steps=num_steps,
        batch_size=batch_size,
        config=config,
        encoder=encoder,
        num_actions=num_actions,
        num_prototypes=num_prototypes,
    )
    rows, checked = recording.training_rows(whole=optimal)
    held_out = transitions[checked]
    if validation is not None:
        checks.check_instance(validation, "validation", Transitions)
        checks.check_shape(validation.observations, "validation", (None, *shape))
        held_out = validation[fixed_sample(len(validation), 512)]
    reference = None if reference is None else _checked_reference(reference, shape)
    devices = jax.local_devices() if devices is None and eager else devices
    mesh = None if devices is None else mesh_of(devices)

    task, about = learner._task, dict(learner._about)
    length = task.recipe.num_steps if num_steps is None else num_steps
    buffer = jax.tree.map(jnp.asarray, (transitions, rows))
    state, history = learner.init(key), None
    writer = store if mesh is not None and leads(mesh) else None

    def save(about: About, network: nnx.State, history: History, state: PsiState) -> None:
        if writer:
            tree = {"network": network, "history": history, "learning": state._learning}
            writer.save(about, named_arrays(tree))

    def watch(state: PsiState, history: History) -> str:
        require_stable(task, history)
        save(about, nnx.merge_state(state._learning.weights, state._fixed), history, state)
        if optimal:
            return f"loss {history.loss[-1]:.3g}"
        return f"Bellman error {history.bellman_error[-1]:.3g}"

    with writer.writing() if writer else contextlib.nullcontext():
        if store:
            about["run"] = _fingerprint(buffer, task, state, length)
            state, history = _resume(store, about, state)
        given = copy.copy(learner), buffer, held_out, reference
        if mesh is not None and mesh.size > 1:
            given[0]._task = replace(task, mesh=mesh)
            given, state = put((given, state), mesh, WHOLE) if eager else (given, state)
        state, history = train(
            Partial(_step, given[0], *given[1]),
            state,
            length,
            watch if eager else None,
            what="Training ψ",
            progress=progress,
            record=Partial(_record, given[0]._task, *given[2:]),
            first=0 if history is None else int(history.steps[-1]),
            history=history,
        )
        trained = learner.result(state, transitions if optimal else held_out)
        if optimal:
            history = _with_errors(history, trained, reference)
            save(about | dict(trained._about), trained._state, history, state)
    return replace(trained, history=history, _about=tuple((about | dict(trained._about)).items()))


def _checked_reference(reference: object, shape: tuple[int, ...]) -> Reference:
    if not isinstance(reference, tuple | list) or len(reference) != 2:
        raise TypeError("reference must be a pair: observations, and their exact distances.")
    observations, distances = (as_array(part, "reference") for part in reference)
    checks.check_shape(observations, "The reference observations", (None, *shape))
    checks.check_shape(distances, "The reference distances", (len(observations),) * 2)
    return observations, distances


def _fingerprint(buffer: tuple, task: Task, start: PsiState, num_steps: int) -> str:
    """Stored checkpoints hold this, so its parts and their order must not change."""
    numbers = start._seed, task.gamma, task.limit, np.int32(num_steps)
    network = start._fixed, start._learning.weights
    return fingerprint((buffer, numbers, network, np.int32(task.recipe.batch)))


def _resume(store: Checkpoints, about: About, state: PsiState) -> tuple[PsiState, History | None]:
    same = {key: value for key, value in about.items() if key != "prototypes"}
    if not (saved := store.load(**same | {"shape": list(about["shape"])})):
        return state, None
    learning = fill({"learning": state._learning}, saved.arrays)["learning"]
    history = saved_history(saved)
    done = jnp.int32(history.steps[-1]), jnp.float32(history.loss[-1])
    return replace(state, steps=done[0], loss=done[1], _learning=learning), history


def _step(
    learner: PsiLearner, data: Transitions, rows: Int[Array, "rows"], state: PsiState, _: Scalar
) -> tuple[PsiState, Scalar]:
    task = learner._task
    return learner.step(state, draw(data, rows, task.recipe, task.by_action, state._key))


def _record(
    task: Task,
    held_out: Transitions,
    reference: Reference | None,
    state: PsiState,
    _: Scalar,
    loss: Scalar,
) -> History:
    return record(task, held_out, reference, state)._replace(loss=loss)


def _with_errors(history: History, trained: TrainedPsi, reference: Reference | None) -> History:
    if reference is None:
        return history
    errors = jnp.float32(abs(trained.pairwise(reference[0]) - reference[1]))
    return history._replace(
        mean_error=history.mean_error.at[-1].set(errors.mean()),
        max_error=history.max_error.at[-1].set(errors.max()),
    )
