"""Design an environment by gradient descent: find the p that gives the square a curvature of 1."""

import jax
import jax.numpy as jnp
import optax

import hodojax as hj

WANTED = 1.0


def curvature(p: jax.Array) -> jax.Array:
    cost = hj.hitting_costs(hj.envs.square(p)).cost
    return hj.embed(cost, 2, geometry="auto").curvature


optimiser = optax.sgd(1e-3)


@jax.jit
def step(p: jax.Array, state: optax.OptState) -> tuple[jax.Array, optax.OptState, jax.Array]:
    found, slope = jax.value_and_grad(curvature)(p)
    update, state = optimiser.update((found - WANTED) * slope, state)
    # Below 1/2 nobody takes the diagonal, and the curvature has no slope to follow.
    return jnp.clip(optax.apply_updates(p, update), 0.51, 0.95), state, found


p = jnp.float32(0.75)
state = optimiser.init(p)
for _ in range(40):
    p, state, found = step(p, state)
print(f"p = {p:.5f} gives curvature {found:.5f}")
