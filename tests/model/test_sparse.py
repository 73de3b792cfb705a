"""Sparse rows and labels. tests/planning/test_ragged.py solves the ragged models."""

import pickle

import chex
import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import hodojax as hj
from hodojax._runtime import memory, tuning

ROWS = [[0, 0.5, 0.5, 0], [0, 0, 1, 0], [0.25, 0.25, 0.25, 0.25], [1, 0, 0, 0], [0, 0, 0, 1]]
STATES = [2, 0, 2, 2, 1]
LABELS = {"odd": np.arange(4) % 2 == 1, "none": np.zeros(4, bool)}
inf = np.inf


@pytest.fixture(params=["padded", "ragged"])
def layout(request, monkeypatch):
    if request.param == "ragged":
        monkeypatch.setattr(tuning, "ALWAYS_PADDED_BYTES", 0)
        monkeypatch.setattr(tuning, "MOST_PADDING", 0)
    return request.param


def model(rows=ROWS, states=STATES, **given):
    given = {"rewards": [1, 2, 3, 4, 5], "costs": [6, 7, 8, 9, 10], "labels": LABELS} | given
    return hj.MDP.from_sparse(sparse.coo_array(rows), states, **given)


def with_hub(size, actions, successors):
    """A ring, whose state 0 has more actions, and one more that leads almost anywhere."""
    targets = np.r_[(np.arange(size) + 1) % size, np.arange(actions)]
    moves = sparse.csr_array((np.ones(len(targets)), (np.arange(len(targets)), targets)))
    spread = sparse.csr_array([(np.arange(size) < successors) / successors])
    states = np.r_[np.arange(size), np.zeros(actions + 1, int)]
    return hj.MDP.from_sparse(sparse.vstack([moves, spread]), states)


def test_actions_are_numbered_in_the_order_of_their_rows(layout):
    mdp = model()
    assert ("ragged" in repr(mdp)) == (layout == "ragged")
    assert (mdp.num_states, mdp.num_actions, mdp.width, mdp.dtype) == (4, 3, 4, np.float32)
    assert_array_equal(mdp.costs, [[7, inf, inf], [10, inf, inf], [6, 8, 9], [1, inf, inf]])
    assert_array_equal(mdp.rewards, [[2, 0, 0], [5, 0, 0], [1, 3, 4], [0, 0, 0]])
    expected = np.repeat(np.eye(4)[:, None], 3, 1)
    expected[STATES, [0, 0, 1, 2, 0]] = ROWS
    assert_array_equal(mdp.to_dense(), expected)
    values = np.array([[1, 2, 4, 8], [3, 1, 0, 5]])
    assert_allclose(mdp.expect(values), np.einsum("sat,gt->gsa", expected, values))
    assert_array_equal(mdp.expect([inf, 1, 1, 1])[2], [1, inf, inf])


def test_repeats_add_up_and_the_callers_matrix_is_untouched(layout):
    P = sparse.csr_matrix(([0.5, 0.25, 0.25, 0.0], [1, 0, 1, 2], [0, 4]), (1, 3))
    mdp = hj.MDP.from_sparse(P, [0])
    assert (mdp.width, P.indices.tolist()) == (2, [1, 0, 1, 2])
    assert_array_equal(mdp.to_dense()[0, 0], [0.25, 0.75, 0])


def test_an_unavailable_action_may_have_any_row(layout):
    rows = [ROWS[0], ROWS[1], [np.nan, -1, 0, 0], [0] * 4, ROWS[4]]
    mdp = model(rows, rewards=[1, 1, -inf, np.nan, 1], costs=[1, 1, 1, inf, 1])
    assert_array_equal(mdp.costs[2], [1, inf, inf])
    assert_array_equal(mdp.to_dense()[2, 1:], [[0, 0, 1, 0]] * 2)


def test_copies_and_files_keep_everything(layout, tmp_path):
    mdp = model(state_names="abcd", initial=[0, 1, 0, 0], positions=np.ones((4, 2), int))
    hj.save(tmp_path / "m.npz", mdp)
    copies = [hj.load(tmp_path / "m.npz"), mdp.replace(), mdp.astype(np.float32)]
    for copy in (*copies, jax.jit(lambda x: x)(mdp), pickle.loads(pickle.dumps(mdp))):
        chex.assert_trees_all_equal(copy, mdp, strict=True)
        assert_array_equal(copy.labels["odd"], LABELS["odd"])
    with jax.enable_x64():
        assert mdp.astype(np.float64).costs.dtype == np.float64
    assert mdp.replace(labels=None).labels == hj.envs.ring(4).labels == {}
    assert_array_equal(mdp.replace(costs=2 * mdp.costs).costs, 2 * mdp.costs)
    assert_array_equal(mdp.replace(rewards=[1, 2, -inf, 4]).costs[:, 0], [7, 10, inf, 1])
    assert_array_equal(mdp.replace(successors=0 * mdp.successors).to_dense()[..., 0], 1)
    with pytest.raises(ValueError, match="state 2, action 0 is -2"):
        mdp.replace(costs=[1, 1, -2, 1])
    with pytest.raises(ValueError, match=r"stack|shape"):
        hj.save(tmp_path / "m.npz", jax.tree.map(lambda x: np.stack([x, x]), mdp))


@pytest.mark.parametrize("name", ["first_entry", "first_choice", "successors", "labels"])
@pytest.mark.parametrize("damage", [lambda x: x[1:], lambda x: 2 * x, lambda x: x / 1, None])
def test_a_damaged_archive_is_refused(tmp_path, name, damage):
    hj.save(tmp_path / "m.npz", with_hub(1000, 500, 2).replace(labels={"a": np.ones(1000, bool)}))
    arrays = dict(np.load(tmp_path / "m.npz"))
    whole = arrays.pop(name)
    np.savez(tmp_path / "m.npz", **arrays, **({name: damage(whole)} if damage else {}))
    with pytest.raises(ValueError, match=r"m\.npz"):
        hj.load(tmp_path / "m.npz")


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"rows": [*ROWS[:3], [0.5, 0, 0, 0], ROWS[4]]}, "state 2, action 2 sum to 0.5"),
        ({"rows": [*ROWS[:4], [2, -1, 0, 0]]}, "state 1, action 0 include -1"),
        ({"rows": np.array(ROWS) * 1j}, "real numbers"),
        ({"rows": [0.5, 0.5]}, r"\[choices, states\]"),
        ({"costs": [1, 1, -2, 1, 1]}, "cost at state 2, action 1 is -2"),
        ({"rewards": [1, np.nan, 1, 1, 1]}, "reward at state 0, action 0 is nan"),
        ({"costs": [1, 1, 1, 1]}, "each of P's 5 rows"),
        ({"states": [0, 1, 2, 3]}, "a state for each row"),
        ({"states": [0, 1, 2, 3, 4]}, "state at row 4 is 4"),
        ({"states": [0.5] * 5}, "integer"),
        ({"labels": {"goal": [3]}}, r"'goal' must be a boolean mask \[4\]"),
    ],
)
def test_faults_name_their_place(given, message):
    with pytest.raises(ValueError, match=message):
        model(**given)


def test_one_wide_state_takes_only_its_own_memory(monkeypatch):
    plain, wide = with_hub(20_000, 1, 1), with_hub(20_000, 1000, 1000)
    sizes = [sum(leaf.nbytes for leaf in jax.tree.leaves(mdp)) for mdp in (plain, wide)]
    assert sizes[1] < 3 * sizes[0]
    monkeypatch.setattr(memory, "device_bytes", lambda: 1e9)
    with pytest.raises(ValueError, match=r"Padding 20,000 states .* 1,002 actions .* GB"):
        hj.bisimulation_classes(wide)


def test_other_methods_get_the_padded_table(layout):
    mdp = hj.MDP.from_sparse(sparse.csr_array(np.eye(3)[[1, 2, 2, 1, 0]]), [0, 0, 1, 1, 2])
    learned = hj.goal_q_learning(mdp, jax.random.key(0), num_steps=20_000)
    assert_allclose(learned.cost, [[0, 2, 1], [1, 0, 2], [1, 1, 0]], 0.02)
    assert_array_equal(hj.bisimulation_classes(mdp), [0, 1, 2])
