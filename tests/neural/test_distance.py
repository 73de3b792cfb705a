import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import hodojax as hj
from tests.references import teleport_maze

pytestmark = pytest.mark.xdist_group("distance")

KEY, MAZE = jax.random.key(0), teleport_maze()


def observe(states, rng=np.random.default_rng(0)):  # noqa: B008
    return np.float32(np.asarray(MAZE.positions)[states] + rng.uniform(-0.3, 0.3, (len(states), 2)))


@pytest.fixture(scope="module")
def learned():
    data = hj.Transitions.from_mdp(MAZE, KEY, num_steps=50_000).map(observe)
    return hj.train_distance(data, KEY, num_steps=300)


def test_it_does_not_take_the_lucky_path(learned):
    exact = hj.hitting_costs(MAZE, gamma=0.99).cost
    found = hj.score(learned.cost, exact, MAZE, gamma=0.99)
    assert (found.kind, found.kind_gamma) == ("expected", 0.99)
    assert found.relative_error < 0.1 < found.kind_errors["luckiest"]
    assert found.success_rate > 0.95


def test_it_is_a_quasimetric_under_jit_and_grad(learned):
    points = np.random.default_rng(0).uniform(0, (8, 11), (40, 2)).astype("f")
    cost = np.asarray(jax.jit(hj.TrainedDistance.cost)(learned, points, points))
    assert_allclose(cost.diagonal(), 0, atol=1e-4)
    assert (cost[:, None] <= cost[:, :, None] + cost + 1e-3).all()
    slope = jax.grad(lambda x: learned.cost(points[:1], x).sum())(points[1:])
    assert np.isfinite(slope).all()
    assert slope.any()
    with pytest.raises(ValueError, match="states must have shape"):
        learned.cost(points, points[0])


@pytest.mark.slow
def test_small_steps_with_vector_actions_round_a_wall():
    """A U-shaped corridor, whose ends are 2 apart through the wall, and 15 round it."""
    rng = np.random.default_rng(0)

    def free(points):
        x, y = points.T
        return (x >= 0) & (x <= 9) & (y >= 0) & (y <= 3) & ((x >= 8) | (abs(y - 1.5) >= 0.5))

    now = rng.uniform(0, (9, 3), (400_000, 2))
    now = now[free(now)]
    turn = rng.uniform(0, 2 * np.pi, len(now))
    actions = np.c_[np.cos(turn), np.sin(turn)]
    then = np.where(free(now + 0.1 * actions)[:, None], now + 0.1 * actions, now)
    data = hj.Transitions(np.float32(now), actions, None, np.float32(then))
    found = hj.train_distance(data, KEY, gamma=0.9999, num_steps=200)
    cost = found.cost([[1, 2.5]], [[1, 0.5], [5, 2.5]])[0]
    assert_allclose(cost, [150, 40], 0.2)


@pytest.mark.parametrize("options", [{"gamma": 1}, {"num_steps": 0}, {"num_prototypes": 0.5}])
def test_bad_options_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        hj.train_distance(hj.Transitions([[0.0]], [0], None, [[1.0]]), KEY, **options)
