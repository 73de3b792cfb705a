import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import hodojax as hj

KEY, MDP = jax.random.key(0), hj.envs.random_mdp(4, 2, 3)


def test_sampled_steps_have_the_models_frequencies():
    policy = np.array([[0.9, 0.1], [0.5, 0.5], [0.3, 0.7], [0.2, 0.8]])
    data = hj.Transitions.from_mdp(MDP, KEY, num_steps=400_000, policy=policy)
    counted = data.to_mdp()
    assert_allclose(counted.to_dense(), MDP.to_dense(), atol=0.015)
    assert_allclose(counted.rewards, MDP.rewards, 1e-5)
    taken = np.bincount(2 * data.observations + data.actions).reshape(4, 2)
    assert_allclose(taken / len(data), policy / 4, atol=0.003)


def test_episodes_begin_at_the_start_and_go_on_from_each_step():
    mdp = MDP.replace(initial=[0, 0, 1, 0])
    data = hj.Transitions.from_mdp(mdp, KEY, num_steps=23, policy=[0, 1, 0, 1], episode_length=5)
    now, then, begins = data.observations, data.next_observations, np.arange(23) % 5 == 0
    assert_array_equal(now, np.where(begins, 2, np.roll(then, 1)))
    assert_array_equal(data.actions, now % 2)


def test_an_unavailable_action_is_never_taken():
    mdp = MDP.replace(costs=[[1, np.inf]] * 4)
    assert not hj.Transitions.from_mdp(mdp, KEY, num_steps=99).actions.any()
    with pytest.raises(ValueError, match="unavailable action at state 0, action 1"):
        hj.Transitions.from_mdp(mdp, KEY, num_steps=99, policy=[1, 0, 0, 0])
