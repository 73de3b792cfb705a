"""The exact costs of a model that is counted between prototypes, and the head that mixes them.

With C(k, m) the cost from prototype k to goal m, w(x) the weights of the prototypes near an
observation, and f(x) = Σₖ wₖ(x) C(k, ·),

    cost(g, s) = max over goals m of relu(fₘ(s) − fₘ(g)).

That head (Liu et al., 2023) is a quasimetric whatever the weights, and gives C at discrete states.
"""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from hodojax._runtime.failure import callers_level
from hodojax.experience.counting import Steps, count_densely, count_model, far_moves
from hodojax.experience.transitions import Transitions
from hodojax.neural.controlled import Controlled, ControlledPlaces
from hodojax.neural.counts import Counts, pool
from hodojax.neural.prototypes import Predictive, PrototypePsi
from hodojax.neural.psi import Codes
from hodojax.planning.evaluation import policy_costs
from hodojax.planning.hitting import hitting_costs

_LEAST_OVERLAP, _MOST_EVIDENCE = 0.97, 60
"""To rejoin two classes. The second bounds Freeman and Tukey's statistic, about 25 for a sliver.
Where rows have many outcomes it is higher, and a sliver may stay apart."""


class Head(PrototypePsi):
    """Its table holds C."""

    def distance(self, ours: Codes, theirs: Codes) -> Float[Array, "goals states"]:
        return jax.nn.relu((theirs - ours[:, None]).max(-1))


class ControlledHead(Head, ControlledPlaces):
    pass


class Discrete(Predictive):
    usual_steps, network = 1500, Head


class Continuous(Controlled):
    network = ControlledHead


def numbered(network: PrototypePsi, data: Transitions, aimed: bool) -> Steps:
    """Those steps, from prototype to prototype."""
    seen = data.observations, data.next_observations
    now, then = (np.asarray(network.nearest(x)) for x in seen)
    jumps = far_moves(*seen) & ~data.terminals
    return Steps(now, data.actions, then, data.rewards, data.terminals, jumps, aimed)


def classes(network: PrototypePsi, steps: Steps, exact: bool) -> Int[np.ndarray, " prototypes"]:
    """Prototypes that are entered alike and left alike are one state.

    Left apart, each would be a goal that takes several tries to hit.
    """
    places = jnp.pad(network.prototypes[...], [(0, 1), (0, 0)])
    moves, sums = count_densely(*steps[:4], (len(places), network.num_outputs))
    both = jnp.concatenate([moves, moves.T], 1), jnp.tile(sums, (1, 2, 1))
    return np.unique(pool(Counts(*both, places), exact)[1][:-1], return_inverse=True)[1]


def rejoined(steps: Steps, labels: Int[np.ndarray, " prototypes"]) -> Int[np.ndarray, " _"]:
    """Those classes, with each pair joined that differs little, and on weak evidence.

    Among hundreds of tests one fails by chance, or on a few misplaced observations. That cuts a
    sliver from a state, and as a goal a sliver of a tenth takes ten tries to hit.
    """
    own = np.arange(labels.max() + 1)
    now, then = labels[steps.states], np.where(steps.terminals, len(own), labels[steps.successors])
    shape = len(own) + 1, int(steps.actions.max()) + 1
    moves = np.asarray(count_densely(now, steps.actions, then, steps.rewards, shape)[0])

    def overlaps(counts: np.ndarray) -> Float[np.ndarray, "classes classes"]:
        """Σ √(p q) over the pairs of an action and the step's other end, or 0 if plainly unlike."""
        counts = counts[:-1].reshape(len(own), -1)
        sizes = np.maximum(counts.sum(1, keepdims=True), 1)
        roots = np.sqrt(counts / sizes)
        overlap = roots @ roots.T
        return overlap * (8 * (1 - overlap) / (1 / sizes + 1 / sizes.T) <= _MOST_EVIDENCE)

    both = np.minimum(overlaps(moves), overlaps(moves.T)) - np.eye(len(own))
    best = np.where(both.max(1) >= _LEAST_OVERLAP, both.argmax(1), own)
    into = np.where(best[best] == own, np.minimum(best, own), own)  # Only pairs, so never a chain.
    return np.unique(into, return_inverse=True)[1][labels]


def costs(
    steps: Steps, goals: Bool[np.ndarray, "goals states"], gamma: float, pessimism: float
) -> Float[np.ndarray, "states goals"]:
    """Pessimism chooses the routes, whose steps are counted without it."""
    size = goals.shape[1]
    counted = count_model(steps, (size, int(steps.actions.max()) + 1), pessimism)
    if stranded := np.count_nonzero(counted.unseen[steps.successors]):
        message = f"{stranded:,} steps lead to states from which none was recorded."
        warnings.warn(f"{message} Those count as traps.", stacklevel=callers_level())
    model = counted.model()
    goals = np.pad(goals, [(0, 0), (0, model.num_states - size)])
    found = hitting_costs(model, goals, gamma=gamma)
    if not pessimism:
        return np.minimum(np.asarray(found.cost), 1 / (1 - gamma)).T[:size]
    plain = model.replace(costs=np.where(counted.absorbing_costs < np.inf, 1, np.inf))
    cost = policy_costs(plain, found.policy, goals, gamma=gamma).cost
    return _with_stops(np.minimum(np.asarray(cost), 1 / (1 - gamma)).T, goals)[:size]


def _with_stops(
    cost: Float[np.ndarray, "states goals"], goals: Bool[np.ndarray, "goals states"]
) -> Float[np.ndarray, "states goals"]:
    """No route costs more than one by way of another goal, from the worst state of that.

    Cautious routes can, and the head would make their detours into false minima.
    """
    for stop, region in enumerate(goals):
        cost = np.minimum(cost, cost[:, stop, None] + cost[region].max(0))
    return cost
