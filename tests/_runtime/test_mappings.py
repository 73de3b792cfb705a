from pathlib import Path

import pytest

from tests.processes import python

LIMIT = Path("/proc/sys/vm/max_map_count")

MANY_SHAPES = """
import mmap, sys

import jax
import jax.numpy as jnp

import hodojax as hj
from hodojax._runtime import mappings

hj.embed([[0, 1], [1, 0]], 1)
mappings._SECONDS_BETWEEN_COUNTS = 0  # The room that is left here would not last so long.
held = [mmap.mmap(-1, 1) for _ in range(int(sys.argv[1]) - mappings._count() - 300)]

@jax.jit
def total(x):
    with jax.ensure_compile_time_eval():  # So that the caches are also cleared during a trace.
        counts = jnp.arange(len(x))
    return x @ counts

for size in range(1, 60):
    assert total(jnp.ones(size)) == sum(range(size))
"""


@pytest.mark.slow
@pytest.mark.skipif(
    not LIMIT.exists() or int(LIMIT.read_text()) > 2**17, reason="No limit is within reach."
)
def test_a_loop_over_shapes_outlasts_the_limit_on_mappings():
    """Without `mappings.watch` the process crashes."""
    python("-c", MANY_SHAPES, LIMIT.read_text())
