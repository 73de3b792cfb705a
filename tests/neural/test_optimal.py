"""ψ with the optimal coupling, against the exact metric."""

import warnings
from functools import cache, partial
from pathlib import Path

import chex
import jax
import numpy as np
import pytest
from flax import nnx
from numpy.testing import assert_allclose

import hodojax as hj
from hodojax._runtime import checkpoints
from hodojax.neural.abstraction import Counted
from hodojax.neural.buffers import Recording
from hodojax.neural.choice import Options, is_deterministic
from hodojax.neural.counts import Counts, pool
from tests import released
from tests.released.cases import CELLS

pytestmark = pytest.mark.xdist_group("optimal")  # They share one compiled run.

KEY, GAMMA = jax.random.key(0), 0.9
MDP = hj.envs.two_floors(hj.envs.gridworld("..g\n.#.", slip=0.3))
STATES = np.arange(MDP.num_states)


@cache
def metric():
    return np.asarray(hj.bisimulation_metric(MDP, GAMMA).distance)


@cache
def steps():
    return jax.device_get(hj.Transitions.from_mdp(MDP, KEY, num_steps=60_000))


def cells(states):
    return np.float32(np.c_[MDP.positions, 0 * STATES])[states]


def jittered(states, rng=np.random.default_rng(0)):  # noqa: B008
    """No observation recurs, and the last input is pure noise."""
    return np.float32(cells(states) + rng.uniform(-1, 1, (len(states), 3)) * [0.3, 0.3, 5])


def train(data, num_steps=200, **options):
    return hj.train_psi(data, KEY, GAMMA, num_steps=num_steps, **options)


def error(found):
    return abs(found - metric()).mean() / metric().max()


def twins(found):
    return np.diagonal(found, len(STATES) // 2).mean() / metric().max()


@pytest.fixture(scope="module")
def trained():
    return train(steps().map(cells), reference=(cells(STATES), metric()))


def test_recurring_observations(trained):
    found = np.asarray(trained.pairwise(cells(STATES)))
    assert (trained.coupling, trained.states) == ("optimal", "discrete")
    assert trained.history.bellman_error[-1] < 0.8 * trained.history.constant_error[-1]
    assert max(error(found), twins(found)) < 0.02 < error(np.median(metric())) / 4
    assert trained.history.mean_error[-1] == pytest.approx(abs(found - metric()).mean(), 1e-4)


@pytest.mark.slow
def test_observations_that_never_recur_and_random_rewards():
    noise = np.random.default_rng(1).normal(0, 0.3, len(steps())).astype(np.float32)
    data = steps().map(jittered)
    data = hj.Transitions(
        data.observations, data.actions, data.rewards + noise, data.next_observations
    )
    psi = train(data, 400)
    found = np.asarray(psi.pairwise(jittered(STATES), jittered(STATES)))
    assert error(found) < 0.03
    assert twins(found) < 0.05


@pytest.mark.slow
def test_cells_with_no_gaps_between_them_are_counted_and_saved(tmp_path):
    def filled(states, rng=np.random.default_rng(3)):  # noqa: B008
        return np.float32(cells(states) + rng.uniform(-1, 1, (len(states), 3)) * [0.5, 0.5, 5])

    hj.save_psi(tmp_path, train(steps().map(filled), 1000))
    psi = hj.load_psi(tmp_path)
    found = np.asarray(psi.pairwise(filled(STATES), filled(STATES)))
    assert psi.states == "discrete"
    assert max(error(found), twins(found)) < 0.05


@pytest.mark.slow
def test_several_seeds_at_once_count_what_one_would():
    blur = partial(jittered, rng=np.random.default_rng(2))
    data, seen = steps().map(blur), blur(STATES)

    def distances(key):
        psi = hj.train_psi(data, key, GAMMA, num_steps=600)
        assert psi.states == "discrete"
        return psi.pairwise(seen, seen)

    for found in jax.jit(jax.vmap(distances))(jax.random.split(jax.random.key(1))):
        assert error(found) < 0.03


@pytest.mark.slow
def test_on_policy_with_terminal_steps():
    """A state ends with a chance of its own, and pays 1 or 0 by chance."""
    rng, ends, pays = np.random.default_rng(0), np.array([0.5, 0.5, 0.1]), np.array([1, 1, 0.3])
    state = rng.integers(3, size=60_000)
    paid, ended = (rng.random(len(state)) < chance[state] for chance in (pays, ends))
    data = hj.Transitions(state, rng.integers(4, size=len(state)), paid, state, ended)
    moves = np.block([[np.diag(1 - ends), ends[:, None]], [np.zeros(3), 1]])
    model = hj.MDP.from_dense(moves[:, None], np.append(pays, 0))
    exact = np.asarray(hj.bisimulation_metric(model, GAMMA).distance)[:3, :3]
    psi = train(data.map(lambda s: np.eye(3, dtype="f")[s]), on_policy=True)
    assert_allclose(psi.pairwise(np.eye(3)), exact, atol=0.03 * exact.max())


def test_it_is_a_pseudometric_with_a_gradient(trained):
    x = jittered(np.repeat(STATES, 3)) * [1, 1, 0]
    found = np.asarray(trained.pairwise(x))
    assert_allclose(found, found.T, atol=1e-5)
    assert not found.diagonal().any()
    assert (found[:, None] <= found[:, :, None] + found + 1e-4).all()

    def along(shares):
        points = cells([0]) + shares[:, None] * (cells([1]) - cells([0]))
        return trained.pairwise(points, cells([0])).sum()

    shares = np.linspace(0, 1, 2001, dtype="f")
    slopes = jax.jit(jax.grad(along))(shares)
    assert np.trapezoid(slopes, shares) == pytest.approx(metric()[0, 1], 0.1)


def test_it_resumes_saves_and_loads(trained, tmp_path, monkeypatch):
    save, saves, data = checkpoints.Checkpoints.save, [], steps().map(cells)

    def interrupting(self, about, arrays):
        saves.append(about["prototypes"])
        if len(saves) == 3 or about["prototypes"]:
            save(self, about, arrays)
        if len(saves) == 4:
            raise KeyboardInterrupt

    monkeypatch.setattr(checkpoints.Checkpoints, "save", interrupting)
    options = {"out": tmp_path / "run", "reference": (cells(STATES), metric())}
    with pytest.raises(KeyboardInterrupt):
        train(data, **options)
    with pytest.raises(ValueError, match="unfinished"):
        hj.load_psi(tmp_path / "run")
    chex.assert_trees_all_equal(train(data, **options).network, trained.network)
    hj.save_psi(tmp_path / "saved", trained)
    for name in ("run", "saved"):
        loaded = hj.load_psi(tmp_path / name)
        assert_allclose(loaded.pairwise(cells(STATES)), trained.pairwise(cells(STATES)), 1e-6)


@pytest.mark.parametrize("count", [500, 20_000])
@pytest.mark.parametrize("slip", [0, 0.05])
@pytest.mark.parametrize("recurring", [True, False])
def test_auto_pairs_single_samples_only_where_they_are_all_there_is(count, slip, recurring):
    rng = np.random.default_rng(0)
    now = rng.integers(5, size=(count, 2)) + (0 if recurring else rng.random((count, 2)))
    then = (now + 1 + (rng.random((count, 1)) < slip)) % 5
    data = hj.Transitions(
        np.float32(now / 7), np.zeros(count, int), now[:, 0], np.float32(then / 7)
    )
    recording, options = Recording(data, False), Options("auto", "auto", "default", *[None] * 4)
    assert is_deterministic(recording, options) == (recurring and not slip)


@pytest.mark.parametrize("slip", [0, 0.3])
def test_an_action_that_a_state_never_took_is_not_invented(slip):
    mdp = hj.envs.two_floors(hj.envs.gridworld("..g\n.#.", slip=slip))
    data = jax.device_get(hj.Transitions.from_mdp(mdp, KEY, num_steps=60_000))
    data = data[(data.observations != 3) | (data.actions != 1)]
    first = np.argmax(data.observations == 3)
    with pytest.raises(ValueError, match=f"Action 1 was never recorded .* transition {first},"):
        train(data.map(cells))


def test_clusters_are_refused_where_one_plainly_lacks_an_action():
    data = steps()[:9000].map(jittered)
    method = Counted(Recording(data, False), GAMMA, None, None, None)
    moves, method.tentative = np.zeros((9, 2, 9)), True
    moves[0, :, 1], moves[1, 0, 0] = 500, 20
    assert not method._can_count(Counts(moves, None, None), 8)
    moves[1, 0, 0] = 500
    with pytest.raises(ValueError, match="Action 1 was never recorded from some states"):
        method._can_count(Counts(moves, None, None), 8)


def fork(ours, theirs, count):
    """States 0 and 1 reach 2, which pays 1 for ever, so many times of `count`, and otherwise 3."""
    now = np.repeat(np.arange(4), count)
    wins = np.tile(np.arange(count), 4) < np.repeat([ours, theirs, count, 0], count)
    return hj.Transitions(now, 0 * now, now == 2, 3 - wins)


@pytest.mark.parametrize(
    ("ours", "theirs", "count", "joined"),
    [(7, 3, 12, False), (30, 20, 50, False), (120, 80, 200, False), (2020, 1990, 4000, True)],
)
def test_observations_are_joined_only_on_ample_evidence(ours, theirs, count, joined):
    data, moves, sums = (
        fork(ours, theirs, count),
        np.zeros((5, 1, 5), "f"),
        np.zeros((5, 1, 2), "f"),
    )
    np.add.at(moves, (data.observations, 0, data.next_observations), 1)
    sums[2] = count
    labels = pool(Counts(moves, sums, np.eye(5, dtype="f")), True)[1]
    assert labels.tolist() == [0, 0 if joined else 1, 2, 3, 4]


@pytest.mark.slow
def test_thinly_sampled_states_get_the_metric_of_their_counts():
    psi = train(fork(9, 2, 12).map(lambda s: np.eye(4, dtype="f")[s]))
    assert psi.pairwise(np.eye(4))[0, 1] == pytest.approx(7 / 12 * GAMMA / (1 - GAMMA), 0.01)


@pytest.mark.slow
@pytest.mark.parametrize("num_steps", [None, 30])
def test_a_short_recording_with_a_little_noise(num_steps):
    rng = np.random.default_rng(0)
    psi = train(steps()[:3900].map(lambda s: np.float32(rng.normal(cells(s), 0.03))), num_steps)
    found = np.asarray(psi.pairwise(cells(STATES)))
    assert psi.states == "discrete"
    assert twins(found) < 0.01
    assert error(found) < 0.05


@pytest.mark.slow
def test_a_learners_schedule_does_not_lengthen_the_count():
    rng = np.random.default_rng(0)
    data = steps()[:3900].map(lambda s: np.float32(rng.normal(cells(s), 0.03)))
    learner = hj.PsiLearner(data, GAMMA, num_steps=2000)
    psi = learner.result(learner.init(KEY), data)
    assert (psi.states, psi.history.steps[-1]) == ("discrete", 500)


def test_a_file_of_version_2_opens():
    folder = Path(released.__file__).parent / "files"
    psi, then = hj.load_psi(folder / "counted-psi"), np.load(folder / "counted-psi.npy")
    assert (psi.states, np.isnan(psi.history.constant_error).all()) == ("discrete", True)
    assert_allclose(psi.pairwise(CELLS), then, 1e-4, 1e-6)


def test_the_independent_loss_refuses_it(trained):
    with pytest.raises(TypeError, match="optimal coupling"):
        hj.psi_loss(trained.network, trained.network, steps()[:8].map(cells), GAMMA)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"coupling": "wasserstein"}, "coupling"),
        ({"coupling": "optimal", "config": "paper-grid"}, "couple independently"),
        ({"states": "many"}, "states"),
        ({"states": "discrete", "coupling": "independent"}, "states is for the optimal"),
        ({"num_prototypes": 0}, "num_prototypes"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        train(steps()[:99].map(cells), **options)


@pytest.mark.slow
def test_images_through_an_encoder():
    def images(states, rng=np.random.default_rng(0)):  # noqa: B008
        dots = np.eye(len(STATES))[states].reshape(-1, 2, len(STATES) // 2, 1)
        return np.float32(dots + rng.normal(0, 0.1, dots.shape))

    encoder = nnx.Conv(1, 4, (2, 2), rngs=nnx.Rngs(0))
    with warnings.catch_warnings(action="error"):
        psi = train(steps().map(images), 400, encoder=encoder)
    found = np.asarray(psi.pairwise(images(STATES), images(STATES)))
    assert max(error(found), twins(found)) < 0.03
