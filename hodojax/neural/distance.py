"""`train_distance`: expected costs between observations, learned from transitions.

A network learns what a state is, as for ψ's optimal coupling. The moves between its prototypes are
counted, and the costs C of that model are solved exactly, so chance is averaged and never chosen.
With w(x) the weights of the prototypes near an observation, and f(x) = Σₖ wₖ(x) C(·, k),

    cost(g, s) = max over prototypes m of relu(fₘ(s) − fₘ(g)).

That head (Liu et al., 2023) is a quasimetric whatever the weights, and gives C at the prototypes.
"""

import warnings
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.tree_util import Partial
from jaxtyping import Array, Float, Int, PRNGKeyArray, Scalar

from hodojax._runtime import checks
from hodojax._runtime.arrays import Numbers, as_array, fixed_sample, is_eager
from hodojax._runtime.failure import ConvergenceError
from hodojax._runtime.memory import block_size, require_memory
from hodojax._runtime.results import result
from hodojax._runtime.training import train
from hodojax.experience.counting import Steps, count_densely, count_model, far_moves
from hodojax.experience.episodes import as_transitions
from hodojax.experience.transitions import Transitions
from hodojax.neural.abstraction import choose_prototypes, nearest_prototypes
from hodojax.neural.clustering import k_means
from hodojax.neural.counts import Counts, pool
from hodojax.neural.learner import PsiLearner
from hodojax.neural.prototypes import PrototypePsi, squared_gaps
from hodojax.neural.psi import Setting, in_blocks
from hodojax.neural.updates import PsiState
from hodojax.planning.evaluation import policy_costs
from hodojax.planning.hitting import hitting_costs

_ACTION_CLASSES, _BATCH = 20, 256
_MOST_SLOW, _STEPS_APART = 64, 3.0
_GOAL_RADIUS = 8.0
"""Squared, in units of the softness. Where states are continuous, it takes in the neighbours."""


@result
class TrainedDistance:
    """Learned expected costs. They obey the triangle inequality, and have no error bound.

    Attributes:
        gamma: the discount. A goal that cannot be reached costs about 1/(1 − γ).
        num_prototypes: how many states it tells apart.
    """

    gamma: Float[Array, ""]
    num_prototypes: int = jax.tree.static()
    _state: nnx.State
    _graph: nnx.GraphDef[PrototypePsi] = jax.tree.static()

    def cost(self, goals: Numbers, states: Numbers) -> Float[Array, "goals states"]:
        """The cost from each observation in `states` to each in `goals`, in steps.

        It works in blocks, under `jit`, and has gradients in both.
        """
        shape = nnx.merge(self._graph, self._state).shape
        given = as_array(goals, "goals"), as_array(states, "states")
        for name, observations in zip(("goals", "states"), given, strict=True):
            checks.check_shape(observations, name, (None, *shape))
            checks.check_count(len(observations), f"The number of {name}")
        size = 4.0 * (len(given[0]) + self.num_prototypes) * len(given[1])
        require_memory(size, "These costs", "Pass fewer observations.")
        return _cost(self._graph, self._state, *given)


def train_distance(
    transitions: object,
    key: PRNGKeyArray,
    *,
    gamma: float = 0.99,
    num_steps: int = 1500,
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
        num_steps: gradient steps.
        encoder: an `nnx.Module` from observations to features. A copy is trained.
        num_prototypes: the most states to tell apart. By default each distinct observation if there
            are at most 1,024, and otherwise up to 256.
        pessimism: as for `MDP.from_transitions`. It chooses the routes, whose steps are then
            counted without it.
        progress: show a progress bar; by default on a terminal or in a notebook.
    """
    data = as_transitions(transitions)
    checks.check_key(key)
    if not is_eager(data, key, gamma):
        raise ValueError("train_distance counts a model on the host; call it outside jit and vmap.")
    checks.check_scalar(gamma, "gamma", 0, 1, "[)")
    checks.check_scalar(pessimism, "pessimism", 0, np.inf, "[)")
    for_actions, for_weights, for_prototypes = jax.random.split(key, 3)
    actions, aimed = _classes(data.actions, for_actions), data.actions.ndim == 1
    data = Transitions(data.observations, actions, None, data.next_observations, data.terminals)
    settings: dict = {"num_steps": num_steps, "encoder": encoder, "num_prototypes": num_prototypes}
    learner = PsiLearner(data, gamma, coupling="optimal", **settings)
    step = Partial(_step, learner, jax.tree.map(jnp.asarray, data))
    state, history = train(
        step,
        learner.init(for_weights),
        num_steps,
        lambda _, history: f"loss {history[1][-1]:.3g}",
        what="Training the distance",
        progress=progress,
    )
    if not np.isfinite(history[1][-1]):
        raise ConvergenceError("Training diverged. Check the encoder's scale.")
    network = state._network()
    assert isinstance(network, PrototypePsi)
    if encoder is None and data.observations[0].size <= _MOST_SLOW:
        network.slow = Setting(_slow_inputs(data))
    choose_prototypes(network, data, for_prototypes, num_prototypes)
    size = _set_costs(network, data, float(gamma), aimed, float(pessimism))
    graph, whole = nnx.split(network)
    return TrainedDistance(jnp.float32(gamma), size, whole, graph)


def _step(
    learner: PsiLearner, data: Transitions, state: PsiState, _: Scalar
) -> tuple[PsiState, Scalar]:
    return learner.step(state, data[jax.random.randint(state._key, (_BATCH,), 0, len(data))])


def _classes(actions: Numbers, key: PRNGKeyArray) -> Int[np.ndarray, " n"]:
    given = np.asarray(actions)
    if given.ndim == 1:
        return given
    vectors = given.astype(np.float32)
    centres = k_means(vectors[fixed_sample(len(vectors), 20_000)], _ACTION_CLASSES, key)[0]
    return np.asarray(squared_gaps(jnp.asarray(vectors), centres).argmin(1))


def _slow_inputs(data: Transitions) -> Float[Array, "2 inputs"]:
    """Each input's mean, and a weight that measures it in steps if it changes slowly, or else is 0.

    Where steps are tiny, the learned places fold, and distant observations can share one. The slow
    inputs keep those apart (Wiskott and Sejnowski, 2002).
    """
    some = data[fixed_sample(len(data), 100_000)]
    now, then = (
        np.float64(x).reshape(len(some), -1) for x in (some.observations, some.next_observations)
    )
    change, variance = then - now, now.var(0)
    persistence = np.clip(1 - np.mean(change**2, 0) / (2 * variance + 1e-30), 0, 1)
    step = np.maximum(abs(change).mean(0), 0.003 * variance**0.5) + 1e-30
    weights = (variance > 0) * persistence**32 / (_STEPS_APART * step)
    return jnp.asarray([now.mean(0), weights], jnp.float32)


def _set_costs(
    network: PrototypePsi, data: Transitions, gamma: float, aimed: bool, pessimism: float
) -> int:
    """Give the network the costs between its prototypes. Returns how many of those differ."""
    now, then = map(np.asarray, nearest_prototypes(*nnx.split(network), data))
    actions, ends = np.asarray(data.actions), np.asarray(data.terminals)
    labels = _alike(network, now, actions, then)
    size, now, then = labels.max() + 1, labels[now], labels[then]
    jumps = far_moves(np.asarray(data.observations), np.asarray(data.next_observations)) & ~ends
    steps = Steps(now, actions, then, np.asarray(data.rewards), ends, jumps, aimed)
    counted = count_model(steps, (size, network.num_outputs), pessimism)
    if stranded := np.count_nonzero(counted.unseen[then]):
        message = f"{stranded:,} steps lead to states from which none was recorded."
        warnings.warn(f"{message} Those count as traps.", stacklevel=3)
    model = counted.model()
    # A prototype of a continuous space is a small target, and its neighbours make a fair one.
    places = network.prototypes[...]
    near = np.asarray(squared_gaps(places, places) <= _GOAL_RADIUS * network.softness[...])
    goals = near @ (labels[:, None] == np.arange(model.num_states))
    policy = hitting_costs(model, goals, gamma=gamma).policy
    plain = model.replace(costs=np.where(counted.absorbing_costs < np.inf, 1, np.inf))
    cost = np.minimum(policy_costs(plain, policy, goals, gamma=gamma).cost, 1 / (1 - gamma))
    network.table = Setting(jnp.asarray(cost.T[labels], jnp.float32))
    return int(size)


def _alike(
    network: PrototypePsi, now: np.ndarray, actions: np.ndarray, then: np.ndarray
) -> Int[np.ndarray, " prototypes"]:
    """Classes of prototypes that are entered alike and left alike, and so are one state.

    Left apart, each would be a goal that takes several tries to hit.
    """
    places = jnp.pad(network.prototypes[...], [(0, 1), (0, 0)])
    shape = len(places), network.num_outputs
    moves, sums = count_densely(now, actions, then, np.zeros(len(now), np.float32), shape)
    both = jnp.concatenate([moves, moves.T], 1), jnp.tile(sums, (1, 2, 1))
    labels = pool(Counts(*both, places))[1]
    return np.unique(labels[:-1], return_inverse=True)[1]


@partial(jax.jit, static_argnums=0)
def _cost(graph: nnx.GraphDef, state: nnx.State, goals: Array, states: Array) -> Array:
    codes = nnx.merge(graph, state).codes
    ends, starts = in_blocks(codes, goals), in_blocks(codes, states)
    block = block_size(4 * starts.size, len(ends))
    return jax.lax.map(lambda end: jax.nn.relu((starts - end).max(1)), ends, batch_size=block)
