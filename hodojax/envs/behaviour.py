"""The examples with which Castro (2020) explains bisimulation."""

import numpy as np
from jaxtyping import ScalarLike

from hodojax._runtime.arrays import AnyArray, as_host_array, namespace
from hodojax._runtime.checks import check_instance
from hodojax.model.mdp import MDP, rows_of


def two_floors(mdp: MDP) -> MDP:
    """Two copies of a model, with a random floor after each action. State s has the twin s + S."""
    check_instance(mdp, "mdp", MDP)
    xp, size = namespace(mdp), mdp.num_states

    def twice(array: AnyArray) -> AnyArray:
        return None if array is None else xp.concatenate([array, array])

    rows = rows_of(mdp).table()
    table = None if rows.is_matrix else xp.concatenate([rows.targets, rows.targets + size], -1)
    positions = None
    if mdp.positions is not None:  # Side by side.
        shift = xp.stack([0, xp.ptp(mdp.positions[:, 1]) + 2])
        positions = xp.concatenate([mdp.positions, mdp.positions + shift])
    return MDP(
        twice(table),
        twice(xp.tile(mdp.probabilities, 2) / 2),
        twice(mdp.rewards),
        twice(mdp.costs),
        positions,
        None if mdp.initial is None else twice(mdp.initial) / 2,
        mdp.state_names and tuple(f"{n}, floor {f}" for f in (0, 1) for n in mdp.state_names),
    )


def eight_states() -> MDP:
    """Two chains, 0 to 3 and 4 to 7, whose ends swap and pay 1. They make four classes."""
    successors = np.array([1, 2, 3, 7, 5, 6, 7, 3])[:, None, None]
    rewards, positions = np.arange(8) % 4 == 3, np.argwhere(np.ones((2, 4)))
    return MDP.from_successors(successors, np.ones((8, 1, 1)), rewards, positions=positions)


def pessimism(reward: ScalarLike = 1.0) -> MDP:
    """Two states of equal value that are as far apart as can be, and a sink.

    They lead to each other and pay `reward`, one by action 0 and the other by action 1.
    """
    successors = np.array([[1, 2], [2, 0], [2, 2]])[..., None]
    rewards = as_host_array(reward, "reward") * np.eye(3, 2)
    names = "s", "t", "sink"
    return MDP.from_successors(successors, np.ones((3, 2, 1)), rewards, state_names=names)
