import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csgraph

import hodojax as hj
from tests.references import dense, hitting_lp, random_trappy_matrix, relative_error, square_costs

seeds = st.integers(0, 2**32)


def three_states(*rows, costs=None):
    """One shape for the small cases, so that they compile once. State 2 is the goal."""
    return hj.MDP.from_dense([*rows, [[0, 0, 1]] * 2], costs=costs, width=2)


@pytest.mark.parametrize("p", [0, 0.3, 0.5, 0.6, 0.5**0.5, 1])
def test_square(p):
    result = hj.hitting_costs(hj.envs.square(p))
    assert_allclose(result.cost, square_costs(p), 1e-6)
    assert result.error_bound.shape == result.converged.shape == ()
    assert_array_equal(result.policy.diagonal(), -1)
    assert (result.policy[0, 3] == 2) == (p > 0.5) or p == 0.5


def test_a_sure_slow_action_beats_a_risky_one():
    mdp = three_states([[0, 0.5, 0.5], [0.9, 0, 0.1]], [[0, 1, 0]] * 2)
    result = hj.hitting_costs(mdp, [2])
    assert_allclose(result.cost, [[10, np.inf, 0]], 1e-6)
    assert_array_equal(result.policy, [[1, -1, -1]])
    assert_allclose(
        hj.goal_q_values(mdp, result.cost)[0], [[-np.inf, -10], [-np.inf] * 2, [0, 0]], 1e-6
    )


@pytest.mark.parametrize("success", [1e-3, 1e-6])
def test_rare_success_is_quick_and_within_the_bound(success):
    mdp = three_states([[0, 1, 0]] * 2, [[0, 1 - success, success]] * 2, costs=[2**0.5, 1, 1])
    result = hj.hitting_costs(mdp, [2], max_iterations=20)
    assert_allclose(result.cost, [[1 / success + 2**0.5, 1 / success, 0]], 3e-7)
    loop = 1 / dense(mdp)[1, 0, 2]
    assert (
        relative_error(result.cost, [[loop + float(mdp.costs[0, 0]), loop, 0]])
        <= result.error_bound
    )


def test_a_slow_cycle_is_solved_within_the_bound():
    mdp = three_states([[0, 1, 0]] * 2, [[1 - 1e-5, 0, 1e-5]] * 2)
    result = hj.hitting_costs(mdp, [2])
    laps = 2 / dense(mdp)[1, 0, 2]
    assert relative_error(result.cost, [[laps, laps - 1, 0]]) <= result.error_bound < 1e-4


def test_what_cannot_be_proven_fails_loudly():
    mdp = three_states([[0, 1, 0]] * 2, [[0.9, 0, 0.1]] * 2)
    with pytest.raises(hj.ConvergenceError, match="float64"):
        hj.hitting_costs(mdp, [2], tol=1e-9)
    traced = jax.jit(lambda mdp: hj.hitting_costs(mdp, [2], tol=1e-9))(mdp)
    assert not traced.converged
    assert np.isnan(traced.cost).all()
    estimate = hj.hitting_costs(mdp, [2], tol=1e-9, throw=False)
    assert not estimate.converged
    assert np.isfinite(estimate.cost).all()


def test_tiny_probabilities_stay_possible_and_huge_costs_fail():
    trap = [[0, 1, 0]] * 2
    assert hj.hitting_costs(three_states([[0, 1e-50, 1]] * 2, trap), [2]).cost[0, 0] == np.inf
    assert hj.hitting_costs(three_states([[1, 0, 1e-50], [0, 0, 1]], trap), [2]).cost[0, 0] == 1
    for success, cost in ((1e-39, 1), (1e-10, 1e30)):
        with pytest.raises(hj.ConvergenceError, match="float64"):
            hj.hitting_costs(three_states([[1, 0, success]] * 2, trap, costs=cost), [2])


def test_a_tolerance_beyond_the_dtype_fails():
    with pytest.raises(hj.ConvergenceError, match="tol=1e-12"):
        hj.hitting_costs(hj.envs.square(0.6), tol=1e-12)


def test_an_unavailable_action_is_never_taken():
    rows = [[0, 0, 1], [0, 1, 0]], [[0, 0, 1], [0, 0, 1]]
    result = hj.hitting_costs(three_states(*rows, costs=[[np.inf, 1], [5, 3], [1, 1]]), [2])
    assert_allclose(result.cost, [[4, 3, 0]])
    assert_array_equal(result.policy, [[1, 1, -1]])


def test_a_discount_makes_never_arriving_finite():
    mdp = three_states([[0, 0.5, 0.5]] * 2, [[0, 1, 0]] * 2)
    cost = hj.hitting_costs(mdp, [2], gamma=0.9).cost
    assert_allclose(cost, [[5.5, 10, 0]], 1e-6)
    assert_allclose(hj.goal_q_values(mdp, cost, gamma=0.9).max(-1), -cost, 1e-6)


def test_a_goal_set_is_reached_at_its_nearest_member():
    mdp = hj.envs.gridworld("....\n" * 4)
    steps = np.asarray(mdp.positions).sum(1)
    result = hj.hitting_costs(mdp, [(steps == 0) | (steps == 6)])
    assert_array_equal(result.cost[0], np.minimum(steps, 6 - steps))


def test_one_state_and_one_action():
    assert_array_equal(hj.hitting_costs(hj.MDP.from_dense([[[1]]])).cost, [[0]])


def test_rounded_rows_are_normalised():
    mdp = three_states([[0.666666, 0, 0.333333]] * 2, [[1, 0, 0]] * 2)
    assert_allclose(hj.hitting_costs(mdp, [2]).cost, [[3, 4, 0]], 3e-7)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"goals": [0, 4]}, "goal at position 1 is 4, out of range"),
        ({"goals": [-1]}, "out of range"),
        ({"goals": [0.5]}, "integer"),
        ({"goals": [True] * 4}, r"mask \[G, 4\]"),
        ({"gamma": 1.5}, "gamma"),
        ({"tol": 0}, "tol"),
        ({"tol": "tight"}, "tol"),
        ({"throw": "no"}, "throw"),
        ({"max_iterations": 2.5}, "max_iterations"),
        ({"devices": "all"}, "devices"),
        ({"kind": "shortest"}, "kind must be one of"),
        ({"kind": "successor"}, "gamma"),
        ({"kind": "given-arrival", "gamma": 0.9}, "not discounted"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        hj.hitting_costs(hj.envs.square(0.6), **options)


def test_an_output_that_cannot_fit_is_refused_with_its_size():
    with pytest.raises(ValueError, match=r"8\.0 TB.*fewer goals"):
        hj.hitting_costs(hj.envs.ring(1_000_000))


@pytest.mark.parametrize(("width", "wide"), [(3, False), (3, True), (None, False)])
@given(seed=seeds, tol=st.sampled_from([None, 1e-1, 1e-4]))
def test_the_error_never_exceeds_the_bound(width, wide, seed, tol):
    with jax.enable_x64(wide):
        P, _, costs = random_trappy_matrix(seed)
        mdp = hj.MDP.from_dense(P, costs=costs, width=width)
        result = hj.hitting_costs(mdp, tol=tol)
        true = [hitting_lp(mdp, goal) for goal in range(mdp.num_states)]
        reference_error = 1e-12
        assert relative_error(result.cost, true) <= float(result.error_bound) + reference_error
        assert_array_equal(result.policy == -1, (result.cost == 0) | np.isinf(result.cost))


@given(seed=seeds)
def test_the_policy_costs_what_was_promised(seed):
    P, _, costs = random_trappy_matrix(seed)
    mdp = hj.MDP.from_dense(P, costs=costs, width=3)
    best = hj.hitting_costs(mdp)
    followed = hj.policy_costs(mdp, best.policy)
    assert relative_error(followed.cost, best.cost) <= 2 * best.error_bound + followed.error_bound


def test_a_random_walk_on_a_ring_takes_k_times_n_minus_k_steps():
    result = hj.policy_costs(hj.envs.ring(12), np.full((12, 2), 0.5), [0])
    k = np.arange(12)
    assert relative_error(result.cost[0], k * (12 - k)) <= result.error_bound < 1e-4


@pytest.mark.parametrize("diagonal", [False, True])
def test_the_blocked_path_agrees_with_dijkstra(diagonal):
    mdp = hj.envs.rooms(3, 6, diagonal=diagonal)
    lengths = np.where(dense(mdp) > 0, np.asarray(mdp.costs)[..., None], np.inf).min(1)
    result = hj.hitting_costs(mdp)
    assert relative_error(result.cost, csgraph.dijkstra(lengths).T) <= result.error_bound < 1e-4


@pytest.mark.kernels
def test_tied_actions_in_float32_agree_with_float64(x64):
    mdp = hj.envs.gridworld(("." * 18 + "\n") * 18, slip=0.2)
    coarse = hj.hitting_costs(mdp.astype(np.float32))
    assert coarse.cost.dtype == np.float32
    goals = [0, 100, 323]
    true = [hitting_lp(mdp.astype(np.float32), goal) for goal in goals]
    assert relative_error(coarse.cost[np.array(goals)], true) <= coarse.error_bound < 1e-4


def test_long_paths_are_proven_beyond_the_spacing_of_float32():
    mdp = hj.envs.ring(4200, slip=0.7)
    result = hj.hitting_costs(mdp, [0], tol=1e-5)
    k, (success, failure) = np.arange(4200), np.asarray(mdp.probabilities[0, 0], float)
    true = np.minimum(k, 4200 - k) * (success + failure) / success
    assert relative_error(result.cost[0], true) <= result.error_bound <= 1e-5


@pytest.mark.kernels
def test_vmap_marks_only_the_members_that_fail():
    ps = jnp.array([0.2, 0.8, 1.2])
    result = jax.jit(jax.vmap(lambda p: hj.hitting_costs(hj.envs.square(p))))(ps)
    assert_array_equal(result.converged, [True, True, False])
    assert_allclose(result.cost[:2], [square_costs(0.2), square_costs(0.8)], 1e-6)
    assert np.isnan(result.cost[2]).all()


def test_new_values_compile_nothing(compilations):
    hj.hitting_costs(hj.envs.square(0.6))
    compilations.clear()
    hj.hitting_costs(hj.envs.square(0.9), [3, 2, 1, 0], tol=1e-3, gamma=0.5, max_iterations=99)
    assert not compilations
    jax.jit(lambda x: x + 17)(1)
    assert compilations


def test_a_large_model_that_is_a_constant_of_a_jitted_function():
    mdp = hj.envs.ring(256)
    gap = abs(np.arange(256)[:, None] - np.arange(256))
    cost = jax.jit(lambda: hj.hitting_costs(mdp).cost)()
    np.testing.assert_array_equal(cost, np.minimum(gap, 256 - gap))


@given(seeds)
def test_deterministic_models_with_traps(seed):
    rng = np.random.default_rng(seed)
    successors = rng.integers(12, size=(12, 2, 1))
    costs = rng.choice([1, 1, rng.choice([1, 2.5]), np.inf], (12, 2))
    mdp = hj.MDP.from_successors(successors, np.ones((12, 2, 1)), costs=costs)
    result = hj.hitting_costs(mdp)
    expected = [hitting_lp(mdp, goal) for goal in (0, 11)]
    assert relative_error(np.asarray(result.cost)[[0, 11]], expected) <= result.error_bound

    discounted = np.zeros(12)
    for _ in range(300):
        discounted[1:] = (costs + 0.9 * discounted[successors[..., 0]]).min(1)[1:]
    assert relative_error(hj.hitting_costs(mdp, gamma=0.9).cost[0], discounted) < 1e-5
