"""`train_distance`: expected costs between observations, learned from transitions.

A network learns what a state is, as for ψ's optimal coupling. The moves between its prototypes are
counted, and the costs C of that model are solved exactly, so chance is averaged and never chosen.
With w(x) the weights of the prototypes near an observation, and f(x) = Σₖ wₖ(x) C(·, k),

    cost(g, s) = max over prototypes m of relu(fₘ(s) − fₘ(g)).

That head (Liu et al., 2023) is a quasimetric whatever the weights, and gives C at the prototypes.
"""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.tree_util import Partial
from jaxtyping import Array, Float, Int, PRNGKeyArray, Scalar

from hodojax._runtime import checks
from hodojax._runtime.arrays import Numbers, fixed_sample, is_eager
from hodojax._runtime.failure import ConvergenceError
from hodojax._runtime.results import result
from hodojax._runtime.training import train
from hodojax.experience.counting import Steps, count_densely, count_model, far_moves
from hodojax.experience.episodes import as_transitions
from hodojax.experience.transitions import Transitions
from hodojax.neural.buffers import Recording
from hodojax.neural.clustering import Places, k_means, squared_gaps
from hodojax.neural.counts import Counts, pool
from hodojax.neural.method import PsiState
from hodojax.neural.prototypes import Predictive, PrototypePsi
from hodojax.neural.psi import Codes, Observations, Setting, between
from hodojax.planning.evaluation import policy_costs
from hodojax.planning.hitting import hitting_costs

_ACTION_CLASSES = 20
_MOST_SLOW, _STEPS_APART = 64, 3.0
_GOAL_RADIUS = 8.0
"""Squared, in units of the softness. Where states are continuous, it takes in the neighbours."""


class CostNetwork(PrototypePsi):
    """Its table holds the costs from each prototype to each class of them."""

    slow: Setting | None = None  # The centres and weights of inputs that join the place.

    def places(self, observations: Observations) -> Places:
        if self.slow is None:
            return super().places(observations)
        centre, weights = self.slow[...]
        slow = jnp.float32((observations.reshape(len(observations), -1) - centre) * weights)
        return jnp.concatenate([super().places(observations), slow], 1)

    def distance(self, ours: Codes, theirs: Codes) -> Float[Array, "goals states"]:
        return jax.nn.relu((theirs - ours[:, None]).max(-1))


@result
class TrainedDistance:
    """Learned expected costs. They obey the triangle inequality, and have no error bound.

    Attributes:
        gamma: the discount. A goal that cannot be reached costs about 1/(1 − γ).
        num_prototypes: how many states it tells apart.
    """

    gamma: Float[Array, ""]
    num_prototypes: int = jax.tree.static()
    _network: CostNetwork

    def cost(self, goals: Numbers, states: Numbers) -> Float[Array, "goals states"]:
        """The cost from each observation in `states` to each in `goals`, in steps.

        It works in blocks, under `jit`, and has gradients in both.
        """
        return between(self._network, True, goals=goals, states=states)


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
    checks.check_scalar(pessimism, "pessimism", 0, np.inf, "[)")
    for_actions, for_weights, for_prototypes = jax.random.split(key, 3)
    actions, aimed = _classes(data.actions, for_actions), data.actions.ndim == 1
    data = Transitions(data.observations, actions, None, data.next_observations, data.terminals)
    method = Hitting(Recording(data, False), gamma, num_steps, encoder, num_prototypes)
    state, (_, losses) = train(
        Partial(_step, method, jax.tree.map(jnp.asarray, data)),
        method.init(for_weights),
        int(method.num_steps),
        lambda _, history: f"loss {history[1][-1]:.3g}",
        what="Training the distance",
        progress=progress,
    )
    if not np.isfinite(losses[-1]):
        raise ConvergenceError("Training diverged. Check the encoder's scale.")
    return method.result(state, data, for_prototypes, float(gamma), aimed, float(pessimism))


class Hitting(Predictive):
    network = CostNetwork

    def result(
        self,
        state: PsiState,
        data: Transitions,
        key: PRNGKeyArray,
        gamma: float,
        aimed: bool,
        pessimism: float,
    ) -> TrainedDistance:
        """Choose the prototypes, count their model, and solve it for its costs."""
        network, data = state._network(), jax.device_get(data)
        if self.encoder is None and data.observations[0].size <= _MOST_SLOW:
            network.slow = Setting(_slow_inputs(data))
        network.choose(data, key, self.num_prototypes)
        seen, places = (data.observations, data.next_observations), network.prototypes[...]
        now, then = (np.asarray(network.nearest(x)) for x in seen)
        labels = _alike(network, now, data.actions, then)
        size, now, then = int(labels.max()) + 1, labels[now], labels[then]
        jumps = far_moves(*seen) & ~data.terminals
        steps = Steps(now, data.actions, then, data.rewards, data.terminals, jumps, aimed)
        counted = count_model(steps, (size, network.num_outputs), pessimism)
        if stranded := np.count_nonzero(counted.unseen[then]):
            message = f"{stranded:,} steps lead to states from which none was recorded."
            warnings.warn(f"{message} Those count as traps.", stacklevel=3)
        model = counted.model()
        # A prototype of a continuous space is a small target, and its neighbours make a fair one.
        near = np.asarray(squared_gaps(places, places) <= _GOAL_RADIUS * network.softness[...])
        goals = near @ (labels[:, None] == np.arange(model.num_states))
        policy = hitting_costs(model, goals, gamma=gamma).policy
        plain = model.replace(costs=np.where(counted.absorbing_costs < np.inf, 1, np.inf))
        cost = np.minimum(policy_costs(plain, policy, goals, gamma=gamma).cost, 1 / (1 - gamma))
        network.table = Setting(jnp.asarray(cost.T[labels], jnp.float32))
        return TrainedDistance(self.gamma, size, network)


def _step(method: Hitting, data: Transitions, state: PsiState, _: int) -> tuple[PsiState, Scalar]:
    rows = jax.random.randint(state._key, (1, method.batch_size), 0, len(data))
    return method.step(state, data[rows])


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
