"""A whole run of training ψ: batches, progress, checkpoints and devices."""

import contextlib
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.sharding import NamedSharding, PartitionSpec
from jax.tree_util import Partial
from jaxtyping import Array, Int, PRNGKeyArray, Scalar, ScalarLike

from hodojax._runtime import checks
from hodojax._runtime.arrays import Numbers, as_array, fixed_sample, is_eager
from hodojax._runtime.checkpoints import Checkpoints
from hodojax._runtime.devices import WHOLE, Devices, leads, mesh_of, put
from hodojax._runtime.storage import PathLike
from hodojax._runtime.training import train
from hodojax.experience.transitions import Transitions
from hodojax.neural import learner, storing
from hodojax.neural.buffers import Recording, fingerprint
from hodojax.neural.learner import Coupling, PsiMethod, Reference
from hodojax.neural.method import PsiState
from hodojax.neural.trained import History, TrainedPsi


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
    recording = Recording(transitions, on_policy, num_actions)
    options = num_steps, encoder, num_prototypes, batch_size
    method = learner.choose(recording, coupling, config, gamma, *options)
    length, eager = int(method.num_steps), is_eager(transitions, key, gamma)
    if out is not None and not eager:
        raise ValueError("Checkpoints cannot be written under jit or vmap; leave out out=.")
    store = None if out is None else Checkpoints(out, "psi", "out")
    rows, checked = recording.training_rows(whole=not method.holds_out)
    held_out = transitions[checked]
    if validation is not None:
        checks.check_instance(validation, "validation", Transitions)
        held_out = validation[fixed_sample(len(validation), learner.CHECKED)]
        method.check(held_out, "validation")
    reference = None if reference is None else _checked_reference(reference, method.spec.shape)
    devices = jax.local_devices() if devices is None and eager else devices
    mesh = None if devices is None else mesh_of(devices)

    buffer = jax.tree.map(jnp.asarray, (transitions, rows))
    state, history, run = method.init(key), None, None
    writer = store if mesh is not None and leads(mesh) else None

    def watch(state: PsiState, history: History) -> str:
        stable = learner.require_stable(method, history)
        if writer:
            so_far = TrainedPsi(history, stable, state._network(), method.spec)
            storing.write(writer, so_far, run, state)
        error = history.bellman_error[-1]
        return f"loss {history.loss[-1]:.3g}" if np.isnan(error) else f"Bellman error {error:.3g}"

    with writer.writing() if writer else contextlib.nullcontext():
        if store:
            run = fingerprint((buffer, method, state, method.batch_size))
            state, history = storing.resume(store, method.spec, run, state)
        deferred = method.spec.prototypes == 0  # It has distances only at its end.
        given = method, buffer, held_out, None if deferred else reference
        if mesh is not None and mesh.size > 1:
            method.mesh = mesh
            given, state = put((given, state), mesh, WHOLE) if eager else (given, state)
        state, history = train(
            Partial(_step, given[0], *given[1]),
            state,
            length,
            watch if eager else None,
            what="Training ψ",
            progress=progress,
            record=Partial(learner.record, given[0], *given[2:]),
            first=0 if history is None else int(history.steps[-1]),
            history=history,
        )
        trained = learner.finish(method, state, transitions, history)
        if deferred:
            errors = learner.errors_of(trained._network, reference)
            last = (x.at[-1].set(error) for x, error in zip(history[3:], errors, strict=True))
            trained = replace(trained, history=History(*history[:3], *last))
            if writer:
                storing.write(writer, trained, run, state)
    return trained


def _checked_reference(reference: object, shape: tuple[int, ...]) -> Reference:
    if not isinstance(reference, tuple | list) or len(reference) != 2:
        raise TypeError("reference must be a pair: observations, and their exact distances.")
    observations, distances = (as_array(part, "reference") for part in reference)
    checks.check_shape(observations, "The reference observations", (None, *shape))
    checks.check_shape(distances, "The reference distances", (len(observations),) * 2)
    return observations, distances


def _step(
    method: PsiMethod, data: Transitions, rows: Int[Array, "rows"], state: PsiState, _: Scalar
) -> tuple[PsiState, Scalar]:
    """An update from groups that are drawn among `rows`, which are sorted by action."""
    for_action, for_rows, _ = jax.random.split(state._key, 3)
    groups, size = method.groups, method.batch_size
    low, high = jnp.zeros((groups, 1), int), jnp.asarray(len(rows))
    if method.by_action:  # Evenly spaced picks give each action its share of every step.
        spaced = (jnp.arange(groups) + jax.random.uniform(for_action)) / groups
        actions = data.actions[rows]
        chosen = actions[jnp.minimum(spaced * len(rows), len(rows) - 1).astype(int), None]
        low, high = (jnp.searchsorted(actions, chosen, side) for side in ("left", "right"))
    picks = jax.random.randint(for_rows, (groups, size), low, high)
    if method.sweeps:
        every = low + (picks[:, :1] + jnp.arange(size)) % (high - low)
        picks = jnp.where(high - low <= size, every, picks)
    drawn = data[rows[picks]]
    if method.mesh is not None:
        split = NamedSharding(method.mesh, PartitionSpec(None, "work"))
        drawn = jax.lax.with_sharding_constraint(drawn, split)
    return method.step(state, drawn)
