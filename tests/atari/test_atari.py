import chex
import jax
import numpy as np
import optax
import pytest
from flax import nnx
from numpy.testing import assert_allclose, assert_array_equal

import hodojax as hj
from hodojax import atari
from hodojax._runtime.training import descend
from hodojax.atari.games import rom_of
from hodojax.atari.rainbow import SUPPORT, Rainbow, Replayed, project, rainbow_loss
from hodojax.atari.replay import GAMMA, STEPS, Replay


def episode(points, ended=True):
    steps = np.arange(len(points))
    return atari.Episode(steps[:, None], 0 * steps, 0.0 * steps, np.array(points), ended, None)


def test_distances_along_episodes_are_the_on_policy_metric():
    episodes = [episode([0, 5, 0, 10]), episode([30, 0, 0, -5, 5])]
    rewards = np.concatenate([*(e.rewards for e in episodes), [0]])
    after = np.array([1, 2, 3, 9, 5, 6, 7, 8, 9, 9])[:, None, None]
    metric = hj.bisimulation_metric(
        hj.MDP.from_successors(after, np.ones((10, 1, 1)), rewards), 0.9
    )
    assert_allclose(
        atari.episode_distances(episodes, 0.9, np.arange(9)), metric.distance[:9, :9], 1e-4
    )


def test_an_episode_that_was_cut_short_is_neither_terminal_nor_exact():
    episodes = [episode([0] * 8, ended=False), episode([1, 0])]
    assert atari.transitions_of(episodes).terminals.tolist() == [False] * 8 + [True]
    found = atari.episode_distances(episodes, 0.5, [8], [0, 7])
    assert_allclose(found, [[1, np.nan]])


def test_replay_gives_whole_returns_by_priority():
    replay, rng = Replay(12, np.zeros((1, 1), int)), np.random.default_rng(0)
    for step in range(20):
        replay.add([[step]], [0], [step], [step == 12])
    where, batch = replay.sample(rng, (300,))
    assert set(batch.observations[:, 0]) == set(range(8, 20 - STEPS))
    for start, found, discount in zip(batch.observations[:, 0], *batch[2:4], strict=True):
        steps = np.arange(start, 13 if start <= 12 else start + STEPS)
        assert found == pytest.approx(steps @ GAMMA ** (steps - start), 1e-5)
        assert discount == pytest.approx(0 if start <= 12 else GAMMA**STEPS)
    replay.reprioritise(where, 1e4 * (batch.observations[:, 0] == 9))
    assert np.mean(replay.sample(rng, (300,))[1].observations == 9) > 0.98


def test_projection_keeps_mass_and_mean():
    masses = np.random.default_rng(0).dirichlet(np.ones(51), 3)
    atoms = np.array([[0.0], [0.13], [1.0]]) + 0.8 * SUPPORT
    found = project(atoms, masses)
    assert_allclose(found.sum(1), 1, 1e-5)
    assert_allclose(found @ SUPPORT, (atoms * masses).sum(1), atol=1e-5)


def test_an_agent_of_ones_own_plays_distinct_repeatable_episodes():
    def agent(ram):
        return ram[:, 0] % 6, ram

    first, again = (atari.record(agent, "ALE/SpaceInvaders-v5", 3, max_steps=60) for _ in range(2))
    assert len({e.features.tobytes() for e in first}) == 3
    assert_array_equal(first[2].features, again[2].features)
    with pytest.raises(ValueError, match="not an ALE game"):
        atari.record(agent, "Doom", 1)


@pytest.mark.parametrize(
    "spelling",
    [
        "{}",
        "ALE/{}-v5",
        "ale_py:ALE/{}-v5",
        "ALE/{}-ram-v5",
        "{}-v0",
        "{}NoFrameskip-v4",
        "{}Deterministic-v4",
        "{}NoFrameskip",
        "{}-ram-v4",
        "{}-ramNoFrameskip-v0",
        "{}-ramDeterministic-v4",
    ],
)
def test_every_spelling_of_a_game(spelling):
    games = {"Pong": "pong", "UpNDown": "up_n_down", "TicTacToe3D": "tic_tac_toe_3d"}
    assert {name: rom_of(spelling.format(name)) for name in games} == games


@pytest.mark.parametrize("game", ["combat", "Joust", "ALE/MazeCraze-v5", "warlords"])
def test_a_game_for_several_players_is_refused(game):
    with pytest.raises(ValueError, match="one player"):
        atari.record(None, game, 1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: atari.record("random", "Pong", 1), "agent"),
        (lambda: atari.record(None, 3, 1), "game"),
        (lambda: atari.record(None, "Pong", 1, pixels="no"), "pixels"),
        (lambda: atari.record(None, "Pong", 1, screens="no"), "screens"),
        (lambda: atari.record(None, "Pong", 1, seed=0.5), "seed"),
        (lambda: atari.record(lambda ram: ([-1], ram), "Pong", 1), "action"),
        (lambda: atari.train_agent("Pong", num_steps=1, pixels="no"), "pixels"),
        (lambda: atari.train_agent("Pong", num_steps=1, seed="0"), "seed"),
        (lambda: atari.train_agent("Pong", num_steps=1, out=True), "out"),
        (lambda: atari.load_agent(None, "Pong"), "path"),
        (lambda: atari.transitions_of(episode([1])), "episodes"),
        (lambda: atari.episode_distances([], 0.9, [0]), "episodes"),
        (lambda: atari.episode_distances([episode([1])], 0.9, [1]), "rows"),
        (lambda: atari.episode_distances([episode([1])], 0.9, [0], 0), "columns"),
        (lambda: atari.rank_correlations(None, [episode([1])], 0.9), "trained"),
    ],
)
def test_bad_options_are_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


def test_the_agents_loss_teaches_the_best_action_and_its_value():
    """In the first state action 1 pays 1. In the second, action 0 leads there at a discount."""
    ram = np.random.default_rng(0).integers(256, size=(2, 128), dtype=np.uint8)
    rewards, discounts = np.float32([[0, 1, 0, -1], [0, 0, 0.5, 0]])
    seen = ram[[0, 0, 1, 1]]
    batch = Replayed(seen, np.arange(4) % 2, rewards, discounts, ram[[0] * 4], np.ones(4, "f"))

    def loss(agent, _):
        return rainbow_loss(agent, agent, batch)

    @jax.jit
    def learned(key):
        agent, adam = Rainbow(2, False, rngs=nnx.Rngs(key)), optax.scale_by_adam()
        return descend(loss, adam, 1e-3, (agent, adam.init(agent)), np.zeros(150))[0][0](ram)

    actions, _, values = learned(jax.random.key(0))
    assert_array_equal(actions, [1, 0])
    assert_allclose(values, [1, 0.5], atol=0.03)


def test_an_agents_folder_belongs_to_one_run(tmp_path, monkeypatch):
    def at_once(step, run, bouts, watch, *, first, **_):
        with pytest.raises(ValueError, match="Another run is writing"):
            atari.train_agent("Pong", num_steps=256, out=tmp_path)
        watch(run, ([first + 1], [0.0]))
        return run, None

    monkeypatch.setattr("hodojax.atari.training.train", at_once)
    monkeypatch.setattr("hodojax.atari.training._GAMES", 1)
    for _ in range(2):
        atari.train_agent("Pong", num_steps=256, out=tmp_path)
    for other in {"seed": 1}, {"num_steps": 8}:
        with pytest.raises(ValueError, match=f"differs in {next(iter(other))}"):
            atari.train_agent("Pong", **{"num_steps": 256} | other, out=tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["step_2"]


@pytest.mark.slow
def test_an_agent_trains_on_pixels_and_loads(tmp_path, monkeypatch):
    monkeypatch.setattr("hodojax.atari.training._BATCH", 8)
    agent = atari.train_agent("Pong", num_steps=128, pixels=True, out=tmp_path)
    loaded = atari.load_agent(tmp_path, "pong")
    chex.assert_trees_all_equal(nnx.state(loaded), nnx.state(agent))
    fresh = Rainbow(6, True, rngs=nnx.Rngs(0))
    moved = jax.tree.leaves(jax.tree.map(lambda a, b: abs(a - b).max(), agent, fresh))
    assert 0 < min(moved) <= max(moved) < 4.1 * 5e-4  # Four steps of Adam reach every layer.
    assert atari.record(loaded, "Pong", 1, max_steps=3)[0].features.shape == (3, 512)
    with pytest.raises(ValueError, match="differs in game"):
        atari.load_agent(tmp_path, "Breakout")
