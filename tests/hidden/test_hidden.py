"""Processes with hidden state, their exact costs, and the recurrent agent."""

import chex
import jax
import numpy as np
import pytest

import hodojax as hj
from hodojax.hidden.network import Network

KEY = jax.random.key(0)
QUBIT = hj.envs.mutually_unbiased(2)
FLIPS = [[("Z", 0)], [("Z", 0), ("Z", 1)], [("Z", 0), ("Z", 1), ("Z", 0)]]


def holds(cost, exact):
    assert np.all(cost.lower <= np.multiply(exact, 1 + 1e-6))
    assert np.all(cost.upper >= np.multiply(exact, 1 - 1e-6))
    assert cost.converged


@pytest.mark.parametrize("dim", [2, 3])
def test_unbiased_bases_have_closed_forms(dim):
    process = hj.envs.mutually_unbiased(dim, 2)
    between = hj.goal_to_goal_costs(process, [[(0, 0)], [(0, 1)], [(1, 0)]])
    holds(between, [[1, 2 * dim, 2 * dim - 1], [2 * dim, 1, 2 * dim - 1], [*[2 * dim - 1] * 2, 1]])
    holds(hj.pattern_cost(process, [(0, 0), (1, 1), (0, 1)]), 3 * (2 * dim - 1))
    distances = hj.remove_baseline(between.upper, subtract=True)
    np.testing.assert_allclose(distances[0], [0, 2 * dim - 1, 2 * dim - 2], rtol=1e-4)
    assert hj.remove_baseline(between.upper, subtract=False)[0, 1] == between.upper[0, 1]


def test_tetrahedral_measurement():
    holds(hj.pattern_cost(hj.envs.tetrahedral(), [(0, 0)]), 5.5)
    holds(hj.goal_to_goal_costs(hj.envs.tetrahedral(), [[(0, 0)], [(0, 1)]]), [[4, 6], [6, 4]])


def test_a_state_that_is_seen_gives_the_hitting_costs():
    mdp = hj.envs.square(0.6)
    between = hj.goal_to_goal_costs(mdp, [[(None, state)] for state in range(4)])
    found = hj.remove_baseline(between.upper, subtract=False)
    np.testing.assert_allclose(found, hj.hitting_costs(mdp).cost, rtol=1e-4)


def test_bounds_tighten_with_the_budget_and_say_when_they_are_wide():
    process = hj.envs.noisy_square(noise=0.5)
    with pytest.warns(UserWarning, match="wide apart"):
        loose = hj.pattern_cost(process, [(None, 0)], budget=0)
    tight = hj.pattern_cost(process, [(None, 0)], budget=40)
    assert loose.lower < tight.lower < 3.414 < tight.upper <= loose.upper
    assert tight.gap < min(0.04, loose.gap / 5)
    assert abs(tight.gap - (1 - tight.lower / tight.upper)) < 1e-5
    assert not loose.converged


def test_filters_follow_bayes_and_born():
    rng = np.random.default_rng(0)
    moves, emits = rng.dirichlet(np.ones(3), (3, 2)), rng.dirichlet(np.ones(4), (2, 3))
    actions, outcomes = rng.integers(2, size=6), rng.integers(4, size=6)
    joint = np.full(3, 1 / 3)
    for action, outcome in zip(actions, outcomes, strict=True):
        joint = joint @ moves[:, action] * emits[action, :, outcome]
    # The same process as an instrument: one operator |t><s| for each move.
    kraus = np.einsum("sat,ato,ti,sj->aostij", moves**0.5, emits**0.5, np.eye(3), np.eye(3))
    classical = hj.HiddenProcess.classical(moves, emits)
    quantum = hj.HiddenProcess.quantum(kraus.reshape(2, 4, 9, 3, 3))
    for process, diagonal in ((classical, np.asarray), (quantum, np.diag)):
        beliefs, chances = process.filter(actions, outcomes)
        np.testing.assert_allclose(diagonal(beliefs[-1]), joint / joint.sum(), rtol=1e-4)
        np.testing.assert_allclose(chances.prod(), joint.sum(), rtol=1e-4)


def test_samples_follow_born():
    outcomes = np.asarray(QUBIT.sample(KEY, np.tile([0, 0, 1, 0], (4000, 1)), start=1))
    assert outcomes[:, :2].min() == 1
    np.testing.assert_allclose(outcomes[:, 2:].mean(0), 0.5, atol=0.03)
    assert np.isnan(QUBIT.update(QUBIT.belief(1), 0, 0)).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: hj.HiddenProcess.quantum(0.9 * np.asarray(QUBIT.kraus)), "action 0"),
        (lambda: hj.HiddenProcess.classical(np.ones((1, 1, 1)), [[0.5, 0.6]]), "emissions"),
        (lambda: hj.pattern_cost(QUBIT, [(3, 0)]), "no action 3"),
        (lambda: hj.pattern_cost(QUBIT, (0, 0)), "list of"),
        (lambda: hj.pattern_q_learning(QUBIT, KEY, [[(0, 0)]], gamma=1), "gamma"),
        (lambda: hj.pattern_q_learning(QUBIT, KEY, []), "at least one goal"),
        (lambda: hj.pattern_q_learning(QUBIT, 0, [[(0, 0)]]), "key"),
        (lambda: hj.pattern_q_learning(QUBIT, KEY, [[(0, 0)]], memory="no"), "memory"),
        (lambda: hj.pattern_q_learning(QUBIT, KEY, [[(0, 0)]], progress="no"), "progress"),
        (lambda: hj.pattern_q_learning(QUBIT, KEY, [[(0, 0)]], num_steps=1e6), "num_steps"),
        (lambda: hj.pattern_q_learning(QUBIT, KEY, [[(0, 0)]], num_envs=0), "num_envs"),
        (lambda: hj.pattern_cost("qubit", [(0, 0)]), "[pP]rocess"),
        (lambda: hj.pattern_cost(QUBIT, zip([0], [0], strict=True)), "list of"),
        (lambda: hj.pattern_cost(QUBIT, [(0, 0)], budget="all"), "budget"),
        (lambda: hj.goal_to_goal_costs(QUBIT, iter(FLIPS)), "at least one goal"),
        (lambda: hj.remove_baseline(np.ones((2, 2)), subtract="no"), "subtract"),
        (lambda: hj.remove_baseline(np.ones(2), subtract=np.True_), "square"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


def test_on_a_gpu_the_network_is_the_same_and_its_gradient_scatters_nothing(monkeypatch):
    network, seen = Network(KEY, 2, 2, 3), np.array([0, 5, 5, 1])

    def gradient():
        return jax.jit(jax.grad(lambda net: net.remember(np.ones((4, 32), "f"), seen, 1.0).sum()))

    expected = gradient()(network)
    assert "scatter" in gradient().lower(network).as_text()
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    assert "scatter" not in gradient().lower(network).as_text()
    chex.assert_trees_all_close(gradient()(network), expected, atol=1e-6)


@pytest.mark.slow
def test_the_agent_nears_the_optimum_and_memory_helps():
    process = hj.envs.unsharp_qubit()
    bounds = [hj.pattern_cost(process, goal, budget=300) for goal in FLIPS]
    lower, best = np.array([(each.lower, each.upper) for each in bounds]).T
    agent, forgetful = (
        hj.pattern_q_learning(process, KEY, FLIPS, num_steps=10**6, num_envs=512, memory=memory)
        for memory in (True, False)
    )
    found = agent.evaluate(KEY)
    assert (found.standard_error < 0.01 * found.mean).all()
    assert (found.mean >= lower - 4 * found.standard_error).all()
    assert (found.mean <= 1.05 * best).all()  # After an eighth of the default training.
    assert (found.finished == 1).all()
    assert forgetful.evaluate(KEY).at_least[2] > max(1.1 * best[2], found.mean[2])
    assert (agent.q([0], [0])[0] == 0).all()
    np.testing.assert_allclose(-agent.q().max(1), best, rtol=0.15)
    with pytest.warns(UserWarning, match="cut off at 2 steps"):
        short = agent.evaluate(KEY, max_steps=2)
    assert (short.finished[2], short.at_least[2]) == (0, 2)
    np.testing.assert_array_equal(
        np.isnan([short.mean, short.standard_error]), [short.finished < 1] * 2
    )
    np.testing.assert_array_equal(found.at_least, found.mean)
    with pytest.raises(TypeError, match="key"):
        agent.evaluate(0)


@pytest.mark.parametrize(
    ("name", "gamma", "value"),
    [
        ("tiger.95.POMDP", 0.95, 200),
        ("1d.pomdp", 0.75, 1.548387),
        ("4x3.95.POMDP", 0.95, 2.569247),
        ("network.POMDP", 0.95, 412.206052),
        ("parr95.95.pomdp", 0.95, 12.655565),
        ("hallway.POMDP", 0.95, 1.104482),
    ],
)
def test_published_pomdp_files(data, name, gamma, value):
    mdp = hj.load(data / "pomdp" / name)
    moves, values = np.asarray(mdp.to_dense(), float), np.zeros(mdp.num_states)
    for _ in range(600):
        values = (np.asarray(mdp.rewards) + gamma * moves @ values).max(1)
    assert values[0] == pytest.approx(value, rel=1e-5)
    assert hj.load_process(data / "pomdp" / name).dim == mdp.num_states


DOORS = """# Two rooms.
discount: 0.5
values: reward
states: hall den
actions: stay go
observations: dim bright
T: stay
identity
T: go
0 1
1 0
O: * : hall
0.8 0.2
O: * : den : bright 1
R: stay : den : * : * 2
"""


def test_cassandras_format_as_people_save_it(tmp_path):
    path = tmp_path / "doors.POMDP"
    path.write_bytes(("\ufeff" + DOORS.replace("\n", "  \r\n\r\n")).encode())
    mdp, process = hj.load(path), hj.load_process(path)
    np.testing.assert_array_equal(mdp.rewards, [[0, 0], [2, 0]])
    np.testing.assert_array_equal(mdp.to_dense()[:, 1], [[0, 1], [1, 0]])
    np.testing.assert_allclose(process.emissions[1], [[0.8, 0.2], [0, 1]])
    assert process.outcome_names == ("dim", "bright")


@pytest.mark.parametrize(
    ("old", "new", "line"),
    [("T: go", "T: run", 9), ("0.8 0.2", "0.8 x", 13), ("stay : den", "stay : attic", 15)],
)
def test_a_parse_error_names_the_line(tmp_path, old, new, line):
    (tmp_path / "doors.pomdp").write_text(DOORS.replace(old, new))
    with pytest.raises(ValueError, match=f"Line {line}:"):
        hj.load(tmp_path / "doors.pomdp")
