"""Score a learned distance on MiniGrid. Needs the minigrid extra."""

import gymnasium
import minigrid
import numpy as np

import hodojax as hj

TASK, SEED = "MiniGrid-DoorKey-5x5-v0", 0

mdp = hj.from_minigrid(TASK, seed=SEED)
exact = hj.hitting_costs(mdp).cost  # [goal, state]
number = {name: state for state, name in enumerate(mdp.state_names)}

# Your learner goes here. This one keeps the fewest steps that it saw between two states.
gymnasium.register_envs(minigrid)
env, rng = gymnasium.make(TASK), np.random.default_rng(0)
predicted = np.full(exact.shape, np.inf)
for _ in range(60):
    env.reset(seed=SEED)
    since = np.where(np.arange(mdp.num_states) == 0, 0, np.inf)  # State 0 is the start.
    terminated = truncated = False
    while not (terminated or truncated):
        _, _, terminated, truncated, _ = env.step(rng.integers(env.action_space.n))
        state = number[hj.minigrid_state(env, terminated)]
        since += 1
        since[state] = 0
        predicted[state] = np.minimum(predicted[state], since)

# A pair that was never seen gets the greatest distance that was.
predicted[np.isinf(predicted)] = predicted[np.isfinite(predicted)].max()
score = hj.score(predicted, exact, mdp)
print(f"Spearman {score.spearman:.3f}, mean relative error {score.relative_error:.0%}")
print(f"Acting greedily on it reaches {score.success_rate:.0%} of the goals that can be reached.")
