"""Built-in decision processes."""

from hodojax.model.envs.grids import four_rooms, gridworld, mirrored_rooms, rooms
from hodojax.model.envs.synthetic import random_mdp, ring, square, torus

__all__ = [
    "four_rooms",
    "gridworld",
    "mirrored_rooms",
    "random_mdp",
    "ring",
    "rooms",
    "square",
    "torus",
]
