"""A whole run of training ψ: batches, progress, checkpoints and devices."""

import contextlib
from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jax.tree_util import Partial
from jaxtyping import Array, Bool, Int, PRNGKeyArray, Scalar, ScalarLike

from hodojax._runtime import checks
from hodojax._runtime.arrays import AnyArray, Numbers, as_array, is_eager, is_traced
from hodojax._runtime.checkpoints import Checkpoints
from hodojax._runtime.devices import WHOLE, Devices, leads, mesh_of, put
from hodojax._runtime.failure import ConvergenceError, failed
from hodojax._runtime.sharding import on_any_mesh
from hodojax._runtime.storage import PathLike
from hodojax._runtime.training import train
from hodojax.experience.transitions import Transitions
from hodojax.neural import choice, storing
from hodojax.neural.buffers import HELD_OUT, Recording, check_finite, fingerprint
from hodojax.neural.choice import Coupling, Options, States
from hodojax.neural.method import Check, Method, PsiState
from hodojax.neural.psi import Psi, between
from hodojax.neural.residual import Errors
from hodojax.neural.trained import History, TrainedPsi

Reference = tuple[AnyArray, AnyArray]


@on_any_mesh
def train_psi(
    transitions: Transitions,
    key: PRNGKeyArray,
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
    validation: Transitions | None = None,
    reference: tuple[Numbers, Numbers] | None = None,
    out: PathLike | None = None,
    devices: Devices = None,
    progress: bool | None = None,
    throw: bool = True,
) -> TrainedPsi:
    """Learn the bisimulation metric of a process from its transitions.

    A run that diverges, fits held-out steps no better than a constant does, or is plainly of the
    wrong size raises `ConvergenceError`. Under a JAX transformation its distances are NaN.

    Args:
        transitions: their actions may be numbers, or vectors of floats.
        on_policy: learn the distance under the policy that made the transitions.
        coupling: "optimal" learns the true metric of any process. "independent" pairs single
            samples, which is right only if they are deterministic. "auto" takes the second only
            if observations recur, with one outcome for each action.
        states: the optimal coupling counts the moves between "discrete" states, and learns those
            between "continuous" ones. "auto" counts if observations recur or an attempt finds
            few enough states. On traced transitions it makes no attempt. Only "continuous" guesses
            an action that some states never took.
        num_steps, batch_size: gradient steps, and the transitions whose pairs make a batch; by
            default those of the method. Counting observations that do not recur takes 500 at least.
        config: "default", or "paper-grid", "paper-grid-noisy" or "paper-atari" for Castro's (2020).
            Those warn if `num_steps` is too few for the distances to grow to their size.
        encoder: an `nnx.Module` from observations to features. A copy is trained with ψ.
        num_actions: needed only if the actions are traced.
        num_prototypes: count, and tell apart at most this many states. By default each is an
            observation if at most 1,024 recur, and otherwise there are up to 256.
        validation: transitions for the Bellman error. By default an eighth are held out, up to
            1,024, unless observations recur or there are under 256.
        reference: observations [n, ...] and their exact distances [n, n], for `history`.
        out: a folder for checkpoints. The same call resumes, and `load_psi` reads it.
            Any other run is refused there.
        devices: those to split each batch over; by default all of this host's, outside `jit`.
        throw: if false, a ψ that fails a check of its fit is returned as it is.
    """
    recording = Recording(transitions, on_policy, num_actions)
    options = Options(coupling, states, config, num_steps, encoder, num_prototypes, batch_size)
    options.check()
    checks.check_key(key)
    eager, throw = is_eager(transitions, key, gamma), checks.check_flag(throw, "throw")
    if out is not None and not eager:
        raise ValueError("Checkpoints cannot be written under jit or vmap; leave out out=.")
    if not eager and not recording.traced and _proves_discrete(recording, gamma, options):
        options = options._replace(states="discrete")
    counted = choice.by_counts(recording, gamma, options, eager)
    methods: list[Method] = [] if counted is None else [counted]
    if counted is None or counted.tentative:
        methods.append(choice.by_steps(recording, gamma, options))

    run = Run(recording, key, eager, throw, progress)
    if validation is not None:
        validation = methods[-1].checked(validation, "validation")
        check_finite(validation)
        run.validation = validation[
            np.random.default_rng(0).permutation(len(validation))[:HELD_OUT]
        ]
    if reference is not None:
        run.reference = _checked_reference(reference, methods[0].spec.shape)
    devices = jax.local_devices() if devices is None and eager else devices
    run.mesh = None if devices is None else mesh_of(devices)
    run.store = None if out is None else Checkpoints(out, "psi", "out")
    with run.writer.writing() if run.writer else contextlib.nullcontext():
        if run.store:
            sizes = [method.batch_size for method in methods]
            run.name = fingerprint((recording.data, methods, jax.random.key_data(key), sizes))
            methods = storing.remaining(run.store, methods, run.name)
        return next(filter(None, map(run.fit, methods)))


def _proves_discrete(recording: Recording, gamma: ScalarLike, options: Options) -> bool:
    """The attempt to count, made once and at once for a transformed call on known transitions."""
    with jax.ensure_compile_time_eval():
        method = choice.by_counts(recording, 0.9 if is_traced(gamma) else gamma, options, True)
        if method is None or not method.tentative:
            return False
        return Run(recording, jax.random.key(0), True, False, False).fit(method) is not None


@dataclass
class Run:
    """What the methods of one call share."""

    recording: Recording
    key: PRNGKeyArray
    eager: bool
    throw: bool
    progress: bool | None
    validation: Transitions | None = None
    reference: Reference | None = None
    mesh: Mesh | None = None
    store: Checkpoints | None = None
    name: str = ""  # Its fingerprint.

    @property
    def writer(self) -> Checkpoints | None:
        return self.store if self.mesh is not None and leads(self.mesh) else None

    def fit(self, method: Method) -> TrainedPsi | None:
        """None if the method is tentative, and gives up."""
        data, mesh, writer = self.recording.data, self.mesh, self.writer
        rows, checked = self.recording.split(method.repeats, self.validation is None)
        held_out = data[checked] if self.validation is None else self.validation
        state, history = method.init(self.key), None
        if self.store:
            state, history = storing.resume(self.store, method.spec, state)

        def watch(state: PsiState, history: History) -> str:
            stable = require_stable(method, history)
            if writer:
                so_far = TrainedPsi(history, stable, state._network(), method.spec)
                storing.write(writer, so_far, self.name, state)
            error = history.bellman_error[-1]
            return (
                f"loss {history.loss[-1]:.3g}" if np.isnan(error) else f"Bellman error {error:.3g}"
            )

        data = data if len(rows) == len(data) else data[rows]
        order = jnp.argsort(data.actions) if method.by_action else jnp.arange(len(data))
        given = method, jax.tree.map(jnp.asarray, (data, order)), held_out, self.reference
        if mesh is not None and mesh.size > 1:
            method.mesh = mesh
            given, state = put((given, state), mesh, WHOLE) if self.eager else (given, state)
        state, history = train(
            Partial(_step, given[0], *given[1]),
            state,
            int(method.num_steps),
            watch if self.eager else None,
            what="Looking for discrete states" if method.tentative else "Training ψ",
            progress=self.progress,
            record=Partial(record, given[0], *given[2:]),
            first=0 if history is None else int(history.steps[-1]),
            history=history,
        )
        try:
            trained = finish(method, state, data, held_out, self.reference, history, self.throw)
        except (ConvergenceError, ValueError):
            if writer:  # Or its last checkpoint would load as good.
                refused = TrainedPsi(history, jnp.bool(False), state._network(), method.spec)
                storing.write(writer, refused, self.name, state)
            raise
        if writer and trained and (trained._spec != method.spec or not self.throw):
            storing.write(writer, trained, self.name, state)
        return trained


@jax.jit
def record(
    method: Method,
    held_out: Transitions,
    reference: Reference | None,
    state: PsiState,
    steps: Scalar,
    loss: Scalar,
) -> History:
    """One entry of the history."""
    bellman, constant = method.errors(state, held_out)
    return History(steps, loss, bellman, *_errors_of(state._network(), reference), constant)


def require_stable(method: Method, history: History) -> Bool[Array, ""]:
    """Whether it has not diverged. Where that can be seen, it raises."""
    # An error far beyond the greatest possible distance is no fit at all.
    stable = jnp.isfinite(history.loss[-1]) & ~(history.bellman_error[-1] > 10 * method.limit + 10)
    if failed(stable):
        raise ConvergenceError(
            f"Training diverged by step {history.steps[-1]:,}: the loss is "
            f"{history.loss[-1]:.3g}, and no distance can exceed {method.limit:.3g}. Use "
            "config='default', check the encoder's scale, or lower gamma."
        )
    return stable


def finish(
    method: Method,
    state: PsiState,
    data: Transitions,
    held_out: Transitions,
    reference: Reference | None,
    history: History,
    throw: bool,
) -> TrainedPsi | None:
    """The result, if it stands the checks. Its errors are the last of the history."""
    stable = require_stable(method, history) & (method.gamma >= 0) & (method.gamma < 1)
    if (found := method.learned(state, data, held_out)) is None:
        return None
    network, spec, errors, proven, further = found
    if errors is None:
        errors = Errors(history.bellman_error[-1], history.constant_error[-1])
    else:
        last = errors.bellman, *_errors_of(network, reference), errors.constant
        later = (x.at[-1].set(y) for x, y in zip(history[2:], last, strict=True))
        history = History(*history[:2], *later)
    useful = errors.beats_constant(method.margin(state), method.scale)
    if method.tentative and failed(useful):
        return None
    for passed, complaint in [Check(useful, partial(_no_better, errors)), *further] * throw:
        if failed(jnp.asarray(passed)):
            error = complaint()
            raise type(error)(f"{error} With throw=False it is returned as it is.")
        stable &= passed
    return TrainedPsi(history, stable & proven, network, spec)


def _no_better(errors: Errors) -> ConvergenceError:
    return ConvergenceError(
        f"ψ does not beat a constant: on held-out steps its Bellman error is {errors.bellman:.3g}, "
        f"and the constant's {errors.constant:.3g}. Raise num_steps, record more transitions, or "
        "check that the observations tell states apart."
    )


def _errors_of(psi: Psi, reference: Reference | None) -> tuple[Scalar, Scalar]:
    """The mean and the largest."""
    if reference is None:
        return jnp.float32(jnp.nan), jnp.float32(jnp.nan)
    errors = abs(between(psi, True, x=reference[0], y=reference[0]) - reference[1])
    return jnp.float32(errors.mean()), jnp.float32(errors.max())


def _checked_reference(reference: object, shape: tuple[int, ...]) -> Reference:
    if not isinstance(reference, tuple | list) or len(reference) != 2:
        raise TypeError("reference must be a pair: observations, and their exact distances.")
    observations, distances = (as_array(part, "reference") for part in reference)
    checks.check_shape(observations, "The reference observations", (None, *shape))
    checks.check_shape(distances, "The reference distances", (len(observations),) * 2)
    return observations, distances


def _step(
    method: Method, data: Transitions, rows: Int[Array, "rows"], state: PsiState, _: Scalar
) -> tuple[PsiState, Scalar]:
    """An update from groups that are drawn among `rows`, which may be sorted by action."""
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
