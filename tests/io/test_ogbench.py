import gymnasium
import numpy as np
import pytest
from numpy.testing import assert_allclose

import hodojax as hj
from tests.references import teleport_maze


@pytest.mark.parametrize("name", ["pointmaze-teleport-v0", "antmaze-teleport-stitch-v0"])
def test_the_teleport_maze_in_its_own_coordinates(name):
    with pytest.warns(UserWarning, match="maze's cells"):
        mdp = hj.from_gymnasium(name)
    grid = teleport_maze()
    assert_allclose(mdp.to_dense(), grid.to_dense())
    assert_allclose(mdp.positions, 4 * np.asarray(grid.positions)[:, ::-1] - 4)


def test_a_live_environment_and_its_observations():
    import ogbench

    env = ogbench.make_env_and_datasets("pointmaze-medium-navigate-v0", env_only=True)
    with pytest.warns(UserWarning, match="maze's cells"):
        mdp = hj.from_gymnasium(env)
    start, info = env.reset(options={"task_id": 1})
    here, there = mdp.locate([start, info["goal"]])
    assert (mdp.state_names[here], mdp.state_names[there]) == ("cell (1, 1)", "cell (6, 6)")
    steps = env.unwrapped.get_oracle_subgoal(start, info["goal"])[1]
    assert hj.hitting_costs(mdp).cost[there, here] == steps[1, 1]


class Pit(gymnasium.Wrapper):
    def step(self, action):
        seen, reward, ended, *rest = self.env.step(action)
        return seen, reward, ended or self.unwrapped.xy_to_ij(seen) == (3, 3), *rest


def test_a_maze_is_played_before_it_is_believed():
    import ogbench

    env = ogbench.make_env_and_datasets("pointmaze-medium-navigate-v0", env_only=True)
    start, _ = env.reset()
    backwards = gymnasium.wrappers.TransformAction(env, np.negative, None)
    for wrapped in (Pit(env), backwards):
        with pytest.raises(ValueError, match=f"wrapper {type(wrapped).__name__} "):
            hj.from_gymnasium(wrapped)
    with pytest.warns(UserWarning, match="maze's cells"):
        hj.from_gymnasium(gymnasium.wrappers.TransformReward(env, np.negative))
    assert_allclose(env.unwrapped.get_xy(), start)


def test_analyze_says_what_it_models(hodojax):
    status, out, _ = hodojax("analyze", "pointmaze-teleport-navigate-v0", "--goals", "2")
    assert status == 0
    assert "45 states" in out
    assert "models the maze's cells" in out
