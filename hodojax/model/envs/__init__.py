"""Built-in decision processes."""

from hodojax.model.envs.behaviour import eight_states, pessimism, two_floors
from hodojax.model.envs.grids import four_rooms, gridworld, mirrored_rooms, rooms, with_goals
from hodojax.model.envs.synthetic import random_mdp, ring, square, torus

__all__ = [
    "eight_states",
    "four_rooms",
    "gridworld",
    "mirrored_rooms",
    "pessimism",
    "random_mdp",
    "ring",
    "rooms",
    "square",
    "torus",
    "two_floors",
    "with_goals",
]
