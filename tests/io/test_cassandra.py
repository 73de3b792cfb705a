import chex
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import hodojax as hj

pytestmark = pytest.mark.filterwarnings("error")

CHAIN = """discount: 0.9
values: reward
states: 3
actions: r o
observations: dim lit
T: r
0 1 0
0 0 1
0 0 1
T: o identity
T: r : 0 : 1 1.0
O: * uniform
R: * : 0 : * : * -1
"""
COSTS = CHAIN.replace("reward", "cost") + "R: * : 0 : * : * 7\nR: r : 1 : * : lit 5\n"


@pytest.fixture
def write(tmp_path):
    def write(text):
        (tmp_path / "m.pomdp").write_text(text)
        return tmp_path / "m.pomdp"

    return write


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("* -1", "* - 1"),
        ("* -1", "* -\n1e+0"),
        ("* -1", "* : -1"),
        ("R: * : 0 : * : * -1", "R:*:0:*:*-1"),
        ("R: * : 0 : * : * -1", "R:*:0:*:0-1 R:*:0:*:lit - 1"),
        ("R: * : 0 : * : * -1", "R:*:0:* -1-1 R:*:1:*:lit+0"),
        ("T: r : 0", "T:\nr : 0"),
        ("T: o identity", "T:\no\n:0 1 0 0 T:o:1:1 1 T:o:2:2 +1"),
        ("T: o identity", "T: o :\nidentity"),
        ("1 1.0", "1 : 1.0"),
        ("O: * uniform", "O:*uniform"),
        ("O: * uniform", "O:*:*:*.5"),
        ("values: reward", "values: rewards"),
        ("0.9", "+ 0.9"),
    ],
)
def test_every_spelling_gives_the_same_model(write, old, new):
    plain = hj.load(write(CHAIN))
    assert_array_equal(plain.rewards, [[-1, -1], [0, 0], [0, 0]])
    assert_array_equal(plain.costs, 1)
    chex.assert_trees_all_equal(hj.load(write(CHAIN.replace(old, new))), plain)


@pytest.mark.parametrize("start", ["0", "1", "1.0", "uniform"])
@pytest.mark.parametrize("reward", ["0 : 0 -2", "0 : 0 : -2", "0 : 0 : * -2", "0 -2"])
def test_one_state(write, start, reward):
    mdp = hj.load(write(f"states: 1 actions: 1 start: {start} T: 0 identity R: 0 : {reward}"))
    assert (mdp.initial.item(), mdp.rewards.item()) == (1, -2)


def test_costs_are_costs_and_may_be_0(write):
    mdp = hj.load(write(COSTS))
    assert_array_equal(mdp.rewards, [[-7, -7], [-2.5, 0], [0, 0]])
    assert_allclose(hj.hitting_costs(mdp, [2]).cost, [[9.5, 2.5, 0]], 1e-6)
    free = hj.load(write(COSTS + "R: r : 1 : * : * 0"))
    assert_allclose(hj.hitting_costs(free, [2]).cost, [[7, 0, 0]], 1e-6)


def test_a_gain_is_discounted_as_written_and_has_no_hitting_cost(write):
    path = write(COSTS + "R: r : 1 : * : * -2")
    mdp = hj.load(path)
    assert_allclose(hj.policy_values(mdp, [0, 0, 0], 0.5).value, [-7 + 0.5 * 2, 2, 0], 1e-6)
    with pytest.raises(ValueError, match=r"state 1, action 0 is -2.*reward_model=False"):
        hj.hitting_costs(mdp, [2])
    steps = hj.load(path, reward_model=False)
    assert_allclose(hj.hitting_costs(steps, [2]).cost, [[2, 1, 0]], 1e-6)
    assert_array_equal(steps.rewards, mdp.rewards)


def test_a_cost_that_the_dtype_cannot_hold_is_refused(write):
    with pytest.raises(ValueError, match="state 1, action 0 is 1e-44, beyond the range"):
        hj.load(write(COSTS + "R: r : 1 : * : * 1e-44"))


def test_a_process_counts_steps_only_if_they_are_the_costs_or_it_is_asked(write):
    with pytest.raises(ValueError, match=r"action r and state 0 is 7, .*reward_model=False"):
        hj.load_process(write(COSTS))
    hj.load_process(write(COSTS), reward_model=False)
    hj.load_process(write(COSTS + "R: * : * : * : * 1"))
    hj.load_process(write(COSTS + "R: * : * : * : * 1 R: o : * : * : * 0"))
    with pytest.raises(ValueError, match="action r and state 1 is 0, "):
        hj.load_process(write(COSTS + "R: * : * : * : * 1 R: r : 1 : * : * 0"))


@pytest.mark.parametrize("read", [hj.load, hj.load_process])
@pytest.mark.parametrize(
    "sizes", [(2, 1, 10**8), (2, 5 * 10**7, 1), (2, 10**6, 10**6), (10**6, 1, 1)]
)
def test_a_huge_header_is_refused(write, read, sizes):
    text = "states: {} actions: {} observations: {} T: * identity O: * uniform".format(*sizes)
    with pytest.raises(ValueError, match=r"Line 1: .*memory"):
        read(write(text))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("0 0 1\n0 0 1", "0 0 1\n0 1 1", "Line 9: T for action r and state 2 sums to 2"),
        ("0 0 1\n0 0 1", "0 0 1\n0 x 1", "Line 9: Expected a number"),
        ("1 1.0", "1", "Line 11: This needs 3 numbers"),
        ("* -1", "*", "Line 13"),
        ("states: 3", "states:", "Line 3: Nothing follows"),
        ("actions:", "moves:", "Line 4: 'moves:' is no keyword"),
        ("discount", "\ngamma", "Line 2: Expected a keyword"),
    ],
)
def test_faults_name_their_line(write, old, new, message):
    with pytest.raises(ValueError, match=message):
        hj.load(write(CHAIN.replace(old, new)))
