import random

import chex
import gymnasium
import numpy as np
import pytest
from gymnasium import wrappers
from minigrid import wrappers as grid_wrappers
from minigrid.envs import EmptyEnv
from numpy.testing import assert_allclose

import hodojax as hj


@pytest.mark.parametrize("name", ["Empty-5x5", "FourRooms", "DoorKey-5x5", "LavaGapS5"])
def test_the_optimal_policy_wins_the_real_game(name):
    mdp = hj.from_minigrid(f"MiniGrid-{name}-v0", seed=3)
    successors = np.asarray(mdp.successors)[..., 0]
    won = np.isin(np.arange(mdp.num_states), successors[np.asarray(mdp.rewards) > 0])
    solved = hj.hitting_costs(mdp, [won])
    env, state, policy = gymnasium.make(f"MiniGrid-{name}-v0"), 0, np.asarray(solved.policy[0])
    env.reset(seed=3)
    for _ in range(int(solved.cost[0, 0])):
        _, reward, ended, *_ = env.step(policy[state])
        state = successors[state, policy[state]]
        assert hj.minigrid_state(env, ended) == mdp.state_names[state]
    assert ended
    assert reward > 0


def test_random_dynamics_are_refused():
    with pytest.raises(ValueError, match="at random"):
        hj.from_minigrid("MiniGrid-Dynamic-Obstacles-5x5-v0")


class Taxed(EmptyEnv):
    def step(self, action):
        seen, reward, ended, *rest = super().step(action)
        return seen, 3 * reward if ended else -0.01, ended, *rest


def test_the_rewards_of_a_subclass_are_kept():
    value = hj.value_iteration(hj.from_minigrid(Taxed(size=5)), 0.99).value[0]
    assert_allclose(value, 3 * 0.99**4 - 0.01 * sum(0.99 ** np.arange(4)), 1e-5)


class Hurried(EmptyEnv):
    def step(self, action):
        seen, _, ended, timed_out, info = super().step(action)
        reward = 2 - self.step_count / self.max_steps if ended else -1 / self.max_steps
        return seen, reward - 5 * timed_out, ended, timed_out, info


def test_rewards_that_are_scaled_by_the_time_limit_keep_their_size():
    value = hj.value_iteration(hj.from_minigrid(Hurried(size=5, max_steps=20)), 0.99).value[0]
    assert_allclose(value, 2 * 0.99**4 - 0.05 * sum(0.99 ** np.arange(4)), 1e-5)


class Tiring(EmptyEnv):
    def step(self, action):
        seen, reward, *rest = super().step(action)
        return seen, reward - (self.step_count > 10), *rest


class Gusty(EmptyEnv):
    def step(self, action):
        return super().step(0 if random.random() < 0.05 else action)


@pytest.mark.parametrize("kind", [Tiring, Gusty])
def test_steps_that_depend_on_more_than_the_grid_are_refused(kind):
    random.seed(0)
    with pytest.raises(ValueError, match=f"{kind.__name__} does not follow"):
        hj.from_minigrid(kind(size=5))


@pytest.mark.parametrize(
    "wrap",
    [
        grid_wrappers.StochasticActionWrapper,
        grid_wrappers.ReseedWrapper,
        lambda env: grid_wrappers.NoDeath(env, ("lava",)),
        lambda env: wrappers.TransformReward(env, np.negative),
        lambda env: wrappers.StickyAction(env, 0.1),
    ],
)
def test_a_wrapper_that_changes_the_model_is_refused_by_name(wrap):
    env = wrap(gymnasium.make("MiniGrid-LavaGapS5-v0"))
    with pytest.raises(ValueError, match=f"wrapper {type(env).__name__} .*unwrapped"):
        hj.from_minigrid(wrappers.TimeLimit(env, 9), seed=1)


def test_harmless_wrappers_pass_and_the_environment_stays_as_it_was():
    name = "MiniGrid-Empty-5x5-v0"
    env = wrappers.TransformReward(grid_wrappers.ImgObsWrapper(gymnasium.make(name)), abs)
    env = wrappers.FrameStackObservation(wrappers.TimeLimit(env, 3), 2)
    env.reset()
    env.step(2)
    before = hj.minigrid_state(env), env.unwrapped.step_count, env.unwrapped.max_steps
    chex.assert_trees_all_equal(hj.from_minigrid(env), hj.from_minigrid(name))
    assert (hj.minigrid_state(env), env.unwrapped.step_count, env.unwrapped.max_steps) == before
