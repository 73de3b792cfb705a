import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.tree_util import Partial
from numpy.testing import assert_allclose, assert_array_equal

from hodojax._runtime.training import descend, train, warm_up_and_decay

QUIET = {"what": "", "progress": False}


def count(unit, total, index):
    return total + unit * index, index


@pytest.mark.parametrize("where", ["host", "device", "traced"])
def test_each_step_runs_once_wherever_the_loop_is(where):
    step = (lambda *given: count(1, *given)) if where == "host" else Partial(count, 1)
    watch = None if where == "traced" else lambda *_: ""
    total, (steps, losses) = train(step, jnp.int32(0), 120, watch, first=61, **QUIET)
    assert total == sum(range(61, 120))
    assert_array_equal(steps, range(63, 121, 3))
    assert_allclose(losses, [61.5, *range(64, 120, 3)], 1e-6)


def test_new_values_and_lengths_compile_nothing(caches_kept):
    chex.clear_trace_counter()
    once = chex.assert_max_traces(count, 1)
    for unit, steps in (1, 5), (2, 90):
        total, _ = train(Partial(once, unit), jnp.int32(0), steps, lambda *_: "", **QUIET)
        assert total == unit * sum(range(steps))


def test_the_rate_rises_and_then_falls():
    found = jax.vmap(warm_up_and_decay(2, 0.1, 2))(np.array([0, 0.01, 0.5, 1]))
    assert_allclose(found, [0.2, 1.2, 0.5, 0], 1e-5)


def test_batches_are_used_in_turn():
    def loss(weight, target):
        return (weight - target) ** 2 / 2, weight

    start = jnp.float32(0), optax.EmptyState()
    (weight, _), before = descend(loss, optax.identity(), 0.5, start, np.float32([8, 0, 6]))
    assert_array_equal([*before, weight], [0, 4, 2, 4])
