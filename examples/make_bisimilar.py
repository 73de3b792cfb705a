"""Tune an environment's rewards until two states are bisimilar, by the metric's own gradient."""

import jax
import numpy as np
import optax

import hodojax as hj

GAMMA, STEPS = 0.9, 400

# Two floors of one plan, whose rewards were drawn apart. Only the upper floor's may change.
floors = hj.envs.two_floors(hj.envs.gridworld("...\n.#.", slip=0.2))
size = floors.num_states // 2
lower, upper = np.random.default_rng(0).random((2, size, floors.num_actions), np.float32)


def with_rewards(upper: jax.Array) -> hj.MDP:
    return floors.replace(rewards=jax.numpy.concatenate([lower, upper]))


def distance(upper: jax.Array) -> jax.Array:
    """Between the first cell and the one above it."""
    return hj.bisimulation_metric(with_rewards(upper), GAMMA).distance[0, size]


measure = jax.jit(jax.value_and_grad(distance))
optimiser = optax.adam(optax.cosine_decay_schedule(0.05, STEPS))
before, moments = measure(upper)[0], optimiser.init(upper)
for _ in range(STEPS):
    change, moments = optimiser.update(measure(upper)[1], moments)
    upper = optax.apply_updates(upper, change)

after = measure(upper)[0]
print(f"The distance fell from {before:.2f} to {after:.1e}.")
print(f"The floors' rewards now differ by at most {abs(upper - lower).max():.1e}.")
