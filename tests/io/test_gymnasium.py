"""A table is believed only as far as the environment's own steps bear it out."""

import chex
import gymnasium
import numpy as np
import pytest
from gymnasium import wrappers
from gymnasium.envs.toy_text import FrozenLakeEnv
from numpy.testing import assert_allclose, assert_array_equal

import hodojax as hj

FAR = ["SFHFHFHF", *["FFHFFHFH", "HFFFHFFF"] * 5, "FFHFFHFH", "HFHFFFFG"]


class Corridor(gymnasium.Env):
    """Its state is only observed. Action 0 goes on, and state 1 alone may leap to the end."""

    action_space = gymnasium.spaces.Discrete(3)
    toll = 0

    def __init__(self, length=30):
        self.P = [{0: [(1, s + 1, -1, s == length - 2)]} for s in range(length - 1)] + [{}]
        self.P[1] |= {1: [], 2: [(1, length - 1, -4, True)]}

    def reset(self, **_):
        self.place = 0
        return 0, {}

    def step(self, action):
        ((_, self.place, reward, ended),) = self.P[self.place][action]
        return self.place, reward - self.toll * (self.place == 28), ended, False, {}


def test_an_action_that_a_state_lacks_is_unavailable():
    mdp = hj.from_gymnasium(Corridor(4))
    assert_array_equal(np.isfinite(mdp.costs), [[1, 0, 0], [1, 0, 1], [1, 0, 0], [1, 1, 1]])
    assert_allclose(hj.hitting_costs(mdp, [3]).cost, [[2, 1, 1, 0]], 1e-6)
    assert_allclose(hj.value_iteration(mdp, 0.5).value, [-1.75, -1.5, -1, 0], 1e-6)


def test_a_state_that_cannot_be_set_is_walked_to():
    env = Corridor()
    env.toll = 1
    with pytest.raises(ValueError, match=r"Corridor .*action 0 in state 27 .*reward of -2"):
        hj.from_gymnasium(env)


def changed(change, **options):
    """A lake whose own `step` is `change(lake, action, step)`."""

    class Changed(FrozenLakeEnv):
        def step(self, action):
            return change(self, action, super().step)

    return Changed(**options)


def richer(_, action, step):
    state, reward, *rest = step(action)
    return state, 10 * reward, *rest


def forgiving(_, action, step):
    state, reward, _, *rest = step(action)
    return state, reward, reward > 0, *rest


def clumsy(lake, action, step):
    return step((action + (lake.np_random.random() < 0.01)) % 4)


def steady(lake, action, step):
    """The table's own outcomes, with other chances."""
    _, lake.s, reward, ended = lake.P[lake.s][action][
        lake.np_random.choice(3, p=[0.28, 0.44, 0.28])
    ]
    return lake.s, reward, ended, False, {}


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (richer, {"desc": FAR}, "state 103 with a reward of 10"),
        (forgiving, {}, "where the model has .* an ending"),
        (clumsy, {"is_slippery": False}, "led to state"),
        (steady, {"desc": FAR}, "a chance of 0.333"),
    ],
)
def test_a_subclass_that_departs_from_its_table_is_refused(change, options, message):
    with pytest.raises(ValueError, match=f"Changed does not follow its model: .*{message}"):
        hj.from_gymnasium(wrappers.TimeLimit(changed(change, **options), 50))


def test_the_fickle_passenger_is_not_in_the_table():
    with pytest.raises(ValueError, match="TaxiEnv does not follow"):
        hj.from_gymnasium("Taxi-v4", fickle_passenger=True)


class Elsewhere(gymnasium.Wrapper):
    def reset(self, **options):
        self.env.reset(**options)
        self.unwrapped.s = 2
        return 2, {}


class TimeLimit(gymnasium.Wrapper):
    """A familiar name earns no trust."""

    def step(self, action):
        return self.env.step(0)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda env: wrappers.TransformReward(env, np.negative),
        lambda env: wrappers.TransformReward(
            env, lambda r: r - (vars(env.unwrapped).get("s") == 5)
        ),
        lambda env: wrappers.StickyAction(env, 0.1),
        lambda env: wrappers.TransformAction(env, int, gymnasium.spaces.Discrete(2)),
        Elsewhere,
        TimeLimit,
    ],
)
def test_a_wrapper_that_changes_the_model_is_refused_by_name(wrap):
    env = wrap(gymnasium.make("FrozenLake-v1"))
    with pytest.raises(ValueError, match=f"wrapper {type(env).__name__} .*unwrapped"):
        hj.from_gymnasium(wrappers.TimeLimit(env, 9))


class Logged(gymnasium.Wrapper):
    def __init__(self, env):
        super().__init__(env)
        self.log = []

    def step(self, action):
        self.log.append((action, np.random.random()))
        return self.env.step(action)


def test_what_changes_nothing_passes_and_is_left_as_it_was():
    def states():
        return lake.s, lake.np_random.bit_generator.state, np.random.get_state()[2]

    lake = changed(lambda _, action, step: step(action), render_mode="human")
    lake.s, lake.render = 4, pytest.fail
    logged = Logged(wrappers.FlattenObservation(wrappers.Autoreset(lake)))
    env = wrappers.RecordEpisodeStatistics(wrappers.FrameStackObservation(logged, 2))
    before = states()
    chex.assert_trees_all_equal(hj.from_gymnasium(env), hj.from_gymnasium("FrozenLake-v1"))
    assert (states(), logged.log) == (before, [])
