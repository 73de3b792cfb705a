"""`train_distance`: expected costs between observations, learned from transitions.

A network learns what a state is. The moves between its prototypes are counted, and that model's
costs are solved exactly, so chance is averaged and never chosen. Discrete states are found as for
ψ, and each is a goal. Continuous ones get the places of `controlled`, and a goal is a region.
"""

import math
import warnings
from typing import Any, NamedTuple, get_args

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.tree_util import Partial
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, Scalar

from hodojax._runtime import checks
from hodojax._runtime.arrays import Numbers, fixed_sample, is_eager
from hodojax._runtime.checkpoints import Checkpoints, fill, named_arrays
from hodojax._runtime.failure import ConvergenceError, callers_level
from hodojax._runtime.results import result
from hodojax._runtime.sharding import on_any_mesh
from hodojax._runtime.storage import PathLike
from hodojax._runtime.training import train
from hodojax.experience.counting import Steps
from hodojax.experience.episodes import as_transitions
from hodojax.experience.transitions import Transitions
from hodojax.neural import landmarks
from hodojax.neural.buffers import Recording
from hodojax.neural.choice import States
from hodojax.neural.clustering import k_means, squared_gaps
from hodojax.neural.landmarks import Continuous, ControlledHead, Discrete, Head
from hodojax.neural.method import Method, PsiState, Spec
from hodojax.neural.psi import Setting, between

_ACTION_CLASSES = 20
_SAMPLES_TO_POOL, _PLACES_TO_POOL, _MOST_POOLED = 30, 16, 1024
_LEAST_PER_ROW, _MOST_COUNTED = 8, 4096
_MOST_DISTINCT = 0.75
"""If more of the prototypes than this behave differently, there may be states that have none."""
_GOALS_PER_STATE = 4
_MOST_BLUR = 0.1
"""Of the places' variance. With 2,000 prototypes, that is five or six dimensions."""


@result
class TrainedDistance:
    """Learned expected costs. They obey the triangle inequality, and have no error bound.

    Attributes:
        gamma: the discount. A goal that cannot be reached costs about 1/(1 − γ).
        states: what it took them for, "discrete" or "continuous".
        num_prototypes: how many states it tells apart.
    """

    gamma: Float[Array, ""]
    states: str = jax.tree.static()
    num_prototypes: int = jax.tree.static()
    _network: Head
    _spec: Spec = jax.tree.static()

    @on_any_mesh
    def cost(self, goals: Numbers, states: Numbers) -> Float[Array, "goals states"]:
        """The cost from each observation in `states` to each in `goals`, in steps.

        It works in blocks, under `jit`, and has gradients in both.
        """
        return between(self._network, True, goals=goals, states=states)

    def save(self, path: PathLike) -> None:
        """Write it to a folder that `load` reads. It replaces only another distance."""
        if self.gamma.shape:
            raise ValueError("These are several distances in a stack; save one at a time.")
        store, table = Checkpoints(path, "distance"), self._network.table.shape
        about = {"num_prototypes": self.num_prototypes, "table": table, "gamma": float(self.gamma)}
        with store.writing():
            store.load()  # Refuses any other format.
            store.save(about | self._spec._asdict(), named_arrays(nnx.state(self._network)))

    @classmethod
    def load(cls, path: PathLike, *, encoder: nnx.Module | None = None) -> "TrainedDistance":
        """What `save` wrote. One that was trained with an `encoder` needs one of the same form."""
        checks.check_instance(encoder, "encoder", nnx.Module | None)
        about, arrays = Checkpoints(path, "distance").require()
        spec = Spec(**{k: about[k] for k in Spec._fields})._replace(shape=tuple(about["shape"]))
        if spec.encoder != (encoder is not None):
            how = "with" if spec.encoder else "without"
            raise ValueError(f"It was trained {how} encoder=; load it so.")
        kind = Continuous if spec.particles else Discrete
        sample = jnp.asarray(np.zeros((2, *spec.shape), spec.dtype))
        network = kind.build(spec, sample, jnp.float32(1), encoder, jax.random.key(0))
        assert isinstance(network, Head)
        network.table = Setting(jnp.zeros(about["table"], jnp.float32))
        nnx.update(network, fill(nnx.state(network), arrays))
        return cls(
            jnp.float32(about["gamma"]), str(spec.states), about["num_prototypes"], network, spec
        )


class Abstraction(NamedTuple):
    """The states that a network found, and the recording among them."""

    network: Head
    labels: Int[np.ndarray, " prototypes"]
    steps: Steps
    goals: Bool[np.ndarray, "goals states"]


@on_any_mesh
def train_distance(
    transitions: object,
    key: PRNGKeyArray,
    *,
    gamma: float = 0.99,
    states: States = "auto",
    goal_share: float = 1 / 64,
    num_steps: int | None = None,
    encoder: nnx.Module | None = None,
    num_prototypes: int | None = None,
    pessimism: float = 0.0,
    progress: bool | None = None,
) -> TrainedDistance:
    """Learn the least expected number of steps between observations.

    Args:
        transitions: anything that `MDP.from_transitions` takes. Observations may be any array, and
            need not be positions. Actions that are vectors are clustered into 20.
        gamma: the discount of one step, below 1. Never arriving costs 1/(1 − γ), so keep that well
            above the longest route, or a gamble with a trap will look cheap.
        states: "auto" takes them for "discrete" if more prototypes find no more of them, and
            otherwise for "continuous".
        goal_share: where states are continuous, a goal is reached on entering a region around it.
            All are of one size, and on average hold this share of the recorded states.
        num_steps: gradient steps; by default 1,500 for discrete states and 4,000 for continuous.
        encoder: an `nnx.Module` from observations to features. A copy is trained.
        num_prototypes: the most states to tell apart. By default it grows with the recording, up
            to 1,024 discrete or 4,096 continuous ones.
        pessimism: as for `MDP.from_transitions`. It chooses the routes, whose steps are then
            counted without it.
        progress: show a progress bar; by default on a terminal or in a notebook.
    """
    data = jax.device_get(as_transitions(transitions))
    checks.check_key(key)
    if not is_eager(data, key, gamma):
        raise ValueError("train_distance counts a model on the host; call it outside jit and vmap.")
    checks.check_choice(states, "states", get_args(States))
    checks.check_scalar(goal_share, "goal_share", 0, 1, "()")
    checks.check_scalar(pessimism, "pessimism", 0, np.inf, "[)")
    for_actions, for_weights, for_prototypes = jax.random.split(key, 3)
    actions, aimed = _classes(data.actions, for_actions), data.actions.ndim == 1
    data = Transitions(data.observations, actions, None, data.next_observations, data.terminals)
    options = Recording(data, False), gamma, num_steps, encoder, num_prototypes
    given = data, aimed, for_prototypes, checks.count_or(num_prototypes, "num_prototypes", None)

    found: Abstraction | None = None
    method: Method = Discrete(*options)
    if states != "continuous":
        found = _discrete(_fit(method, data, for_weights, progress), *given, states == "discrete")
    if found is None:
        method = Continuous(*options)
        found = _continuous(_fit(method, data, for_weights, progress), *given, float(goal_share))
    cost = landmarks.costs(found.steps, found.goals, float(gamma), float(pessimism))
    found.network.table = Setting(jnp.asarray(cost[found.labels], jnp.float32))
    spec = method.spec._replace(prototypes=len(found.labels))
    return TrainedDistance(method.gamma, str(spec.states), len(cost), found.network, spec)


def _fit(method: Method, data: Transitions, key: PRNGKeyArray, progress: bool | None) -> Any:
    state, (_, losses) = train(
        Partial(_step, method, jax.tree.map(jnp.asarray, data)),
        method.init(key),
        int(method.num_steps),
        lambda _, history: f"loss {history[1][-1]:.3g}",
        what=f"Looking for {method.spec.states} states",
        progress=progress,
    )
    if not np.isfinite(losses[-1]):
        raise ConvergenceError("Training diverged. Check the encoder's scale.")
    return state._network()


def _step(method: Method, data: Transitions, state: PsiState, _: int) -> tuple[PsiState, Scalar]:
    rows = jax.random.randint(state._key, (1, method.batch_size), 0, len(data))
    return method.step(state, data[rows])


def _discrete(
    network: Head, data: Transitions, aimed: bool, key: PRNGKeyArray, most: int | None, asked: bool
) -> Abstraction | None:
    """None if every attempt has too few prototypes, unless it was `asked` for."""

    def attempt(count: int | None, among: Transitions = data) -> tuple[Abstraction, bool]:
        clustered = network.choose(among, key, count, among is data)
        steps = landmarks.numbered(network, data, aimed)
        labels = landmarks.classes(network, steps, not clustered)
        enough = not clustered or labels.max() + 1 <= _MOST_DISTINCT * len(labels)
        if clustered and (enough or asked):
            labels = landmarks.rejoined(steps, labels)
        steps = steps._replace(states=labels[steps.states], successors=labels[steps.successors])
        return Abstraction(network, labels, steps, np.eye(labels.max() + 1, dtype=bool)), enough

    found, enough = attempt(None)
    more = min(len(data) // (network.num_outputs * _SAMPLES_TO_POOL), _MOST_POOLED)
    if aimed and not enough and more > len(found.labels):  # Steering seldom has discrete states.
        found, enough = attempt(more, data[fixed_sample(len(data), _PLACES_TO_POOL * more)])
    if most is not None and (enough or asked):
        found = attempt(most)[0]
    return found if enough or asked else None


def _continuous(
    network: ControlledHead,
    data: Transitions,
    aimed: bool,
    key: PRNGKeyArray,
    most: int | None,
    share: float,
) -> Abstraction:
    rows = len(data) // network.num_outputs
    affordable = np.clip(min(rows // _LEAST_PER_ROW, 8 * math.isqrt(rows)), 16, _MOST_COUNTED)
    count = min(most or int(affordable), len(data))
    if (blur := network.cover(data, key, count)) > _MOST_BLUR:
        warnings.warn(
            f"These states have too many dimensions for {count:,} prototypes, which miss "
            f"{blur:.0%} of their variance, so the costs are coarse. Record more, raise "
            "num_prototypes, or pass only the inputs that a goal is about.",
            stacklevel=callers_level(),
        )
    steps, places = landmarks.numbered(network, data, aimed), network.prototypes[...]
    # The first prototypes were seeded far apart, so their regions cover the rest.
    gaps = np.asarray(squared_gaps(places[: math.ceil(_GOALS_PER_STATE / share)], places))
    visits = np.broadcast_to(np.bincount(steps.states, minlength=count), gaps.shape)
    # All have one radius. An equal share would reach far, and through walls, where few steps went.
    radius = np.quantile(gaps.ravel(), share, weights=visits.ravel(), method="inverted_cdf")
    goals = gaps <= np.maximum(radius, gaps.min(1, keepdims=True))
    return Abstraction(network, np.arange(count), steps, goals)


def _classes(actions: Numbers, key: PRNGKeyArray) -> Int[np.ndarray, " n"]:
    given = np.asarray(actions)
    if given.ndim == 1:
        return given
    vectors = given.astype(np.float32)
    centres = k_means(vectors[fixed_sample(len(vectors), 20_000)], _ACTION_CLASSES, key)[0]
    return np.asarray(squared_gaps(jnp.asarray(vectors), centres).argmin(1))
