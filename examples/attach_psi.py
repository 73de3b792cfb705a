"""Attach ψ to your agent: learn it in the agent's training step, from the agent's own batches."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx

import hodojax as hj

GAMMA, LENGTH, STEPS = 0.8, 8, 1000

# Your replay buffer. Here the agent walks down a corridor whose last step pays 1.
cells = np.arange(LENGTH, dtype=np.float32)[:, None]
last = np.arange(LENGTH) == LENGTH - 1
replay = hj.Transitions(cells, np.zeros(LENGTH, int), last * 1.0, cells + 1, last)

rngs = nnx.Rngs(0)
critic = nnx.Sequential(nnx.Linear(1, 32, rngs=rngs), jax.nn.tanh, nnx.Linear(32, 1, rngs=rngs))
psi = hj.Psi(replay.observations, rngs=rngs)
target, both = nnx.clone(psi), nnx.List([critic, psi])
optimiser = nnx.Optimizer(both, optax.adam(optax.linear_schedule(3e-3, 0, STEPS)), wrt=nnx.Param)


@nnx.jit
def train_step(
    both: nnx.List, target: hj.Psi, optimiser: nnx.Optimizer, batch: hj.Transitions
) -> None:
    def loss(both: nnx.List) -> jax.Array:
        critic, psi = both
        ahead = jnp.where(batch.terminals, 0, critic(batch.next_observations)[:, 0])
        wanted = jax.lax.stop_gradient(batch.rewards + GAMMA * ahead)
        own = jnp.mean((critic(batch.observations)[:, 0] - wanted) ** 2)
        return own + hj.psi_loss(psi, target, batch, GAMMA, on_policy=True)

    optimiser.update(both, nnx.grad(loss)(both))
    weights = (nnx.state(network, nnx.Param) for network in (both[1], target))
    nnx.update(target, optax.incremental_update(*weights, 0.2))


rng = np.random.default_rng(0)
for _ in range(STEPS):
    train_step(both, target, optimiser, replay[rng.integers(LENGTH, size=32)])

distances = psi(cells[-1:], cells)[0]
print("From the last cell:", np.round(distances, 2))
