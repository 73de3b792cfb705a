"""Sweep two parameters of your own model: when is a slippery short cut worth taking?"""

import jax
import jax.numpy as jnp
import numpy as np

import hodojax as hj

LENGTH = 10
states = np.arange(LENGTH + 1)


def measure(slip: jax.Array, toll: jax.Array) -> dict[str, jax.Array]:
    """Action 0 walks one step. Action 1 pays a toll to jump to the end, or slips to the start."""
    successors = np.zeros((LENGTH + 1, 2, 2), int)  # [state, action, outcome]
    successors[:, 0, 0], successors[:, 1, 0] = np.minimum(states + 1, LENGTH), LENGTH
    chances = jnp.broadcast_to(jnp.array([[1, 0], [1 - slip, slip]]), successors.shape)
    costs = jnp.broadcast_to(jnp.array([1, toll]), (LENGTH + 1, 2))
    solved = hj.hitting_costs(hj.MDP.from_successors(successors, chances, costs=costs), [LENGTH])
    return {"cost": solved.cost[0], "jumps": solved.policy[0, 0] == 1}


axes = {"slip": np.linspace(0, 0.99, 100), "toll": np.linspace(1, 9, 5)}
data = hj.sweep(measure, axes, dims={"cost": ("state",)})
print("The greatest slip at which to jump from the start:")
print(data.slip.where(data.jumps).max("slip").to_series().to_string())
