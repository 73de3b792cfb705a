import jax
import numpy as np
import pytest
from flax import nnx
from numpy.testing import assert_allclose, assert_array_equal

import hodojax as hj
from hodojax._runtime.checkpoints import Checkpoints
from hodojax.experience.counting import Steps
from hodojax.neural.landmarks import _with_stops, rejoined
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
    assert learned.states == "discrete"


@pytest.mark.parametrize("seed", range(3))
def test_a_sliver_rejoins_its_state_and_no_two_states_join(seed):
    """The portals' exits are entered alike, and the sliver holds a few of another state's steps."""
    rng, size, cut = np.random.default_rng(seed), MAZE.num_states, 7 * seed
    data = jax.device_get(hj.Transitions.from_mdp(MAZE, KEY, num_steps=200_000))

    def prototypes(states):
        share = 0.07 * (states == cut) + 0.001 * (states == cut + 1)
        return np.where(rng.random(len(states)) < share, size, states)

    now, then = prototypes(data.observations), prototypes(data.next_observations)
    steps = Steps(now, data.actions, then, data.rewards, data.terminals)
    assert rejoined(steps, np.arange(size + 1)).tolist() == [*range(size), cut]


def test_states_that_differ_a_little_on_ample_evidence_stay_apart():
    """On a ring of six cells, ice comes and goes at random, and makes one action of four risky."""
    rng, count, trap = np.random.default_rng(0), 30_000, 12
    now, actions = rng.integers(12, size=count), rng.integers(4, size=count)
    then = 2 * ((now // 2 + actions - 1) % 6) + rng.integers(2, size=count)
    then[(now % 2 == 1) & (actions == 0) & (rng.random(count) < 0.18)] = trap
    steps = Steps(now, actions, then, np.zeros(count), np.zeros(count, bool))
    assert rejoined(steps, np.arange(13)).tolist() == [*range(13)]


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
    assert found.states == "continuous"


@pytest.mark.slow
def test_it_drops_persistent_distractors_and_keeps_what_no_action_shows(tmp_path):
    """A belt carries a point round a ring in 40 steps, and only its lane can be steered."""
    rng, count = np.random.default_rng(0), 40_000
    mixing = rng.normal(size=(9, 9))

    def see(turn, lane, noise):
        angle = 2 * np.pi * np.asarray(turn) / 40
        return np.float32(np.c_[np.cos(angle), np.sin(angle), lane, noise] @ mixing)

    turn, lane = rng.uniform(0, [[40], [1]], (2, count))
    actions, (noise, fresh) = rng.integers(2, size=count), rng.normal(size=(2, count, 6))
    then = see(turn + 1, np.clip(lane + 0.2 * actions - 0.1, 0, 1), 0.9 * noise + 0.436 * fresh)
    data = hj.Transitions(see(turn, lane, noise), actions, None, then)
    found = hj.train_distance(data, KEY, gamma=0.9999, states="continuous", num_steps=2000)
    points = see([30, 20, 10, 0], [0.5] * 4, noise[:4])
    assert_allclose(found.cost(points[:1], points)[0], [0, 10, 20, 30], atol=3)
    found.save(tmp_path)
    again = hj.TrainedDistance.load(tmp_path)
    assert again.states == "continuous"
    assert_array_equal(again.cost(points, points), found.cost(points, points))


@pytest.mark.slow
def test_too_many_dimensions_are_said_and_an_encoder_is_saved(tmp_path):
    rng = np.random.default_rng(0)
    now, actions = np.float32(rng.normal(size=(2000, 8))), rng.integers(8, size=2000)
    data = hj.Transitions(now, actions, None, now + np.eye(8, dtype="f")[actions] / 10)
    ours, other = (nnx.Linear(8, 8, rngs=nnx.Rngs(seed)) for seed in range(2))
    with pytest.warns(UserWarning, match="too many dimensions for 31 prototypes"):
        found = hj.train_distance(data, KEY, states="continuous", num_steps=200, encoder=ours)
    found.save(tmp_path)
    with pytest.raises(ValueError, match="trained with encoder="):
        hj.TrainedDistance.load(tmp_path)
    again = hj.TrainedDistance.load(tmp_path, encoder=other)
    assert_array_equal(again.cost(now[:5], now[:5]), found.cost(now[:5], now[:5]))


def test_it_loads_as_it_was_saved_and_replaces_nothing_else(learned, tmp_path):
    for _ in range(2):
        learned.save(tmp_path / "runs[1]")
    again, points = hj.TrainedDistance.load(tmp_path / "runs[1]"), observe(np.arange(9))
    assert repr(again) == repr(learned)
    assert_array_equal(again.cost(points, points), learned.cost(points, points))
    with pytest.raises(ValueError, match=r"holds hodojax\.distance"):
        hj.load_psi(tmp_path / "runs[1]")
    with pytest.raises(ValueError, match="holds something else"):
        learned.save(tmp_path)
    with (store := Checkpoints(tmp_path / "psi", "psi")).writing():
        store.save({}, {"weight": np.ones(1)})
    with pytest.raises(ValueError, match=r"holds hodojax\.psi"):
        learned.save(tmp_path / "psi")
    assert store.require().arrays["weight"] == 1


@pytest.mark.parametrize(
    "options",
    [{"gamma": 1}, {"num_steps": 0}, {"num_prototypes": 0.5}, {"states": "few"}, {"goal_share": 0}],
)
def test_bad_options_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        hj.train_distance(hj.Transitions([[0.0]], [0], None, [[1.0]]), KEY, **options)


def test_a_cautious_route_costs_no_more_than_one_by_way_of_another_goal():
    """A chain 0 → 1 → 2 → 3, in which the route from 0 to 3 took a detour."""
    goals = np.array([[0, 1, 1, 0], [0, 0, 0, 1]], bool)
    cost = np.array([[1, 9], [0, 2], [0, 1], [50, 0]])
    assert_array_equal(_with_stops(cost, goals), [[1, 3], [0, 2], [0, 1], [50, 0]])
