"""Keeping a process that compiles much within Linux's limit on its mappings of memory.

On a CPU each compiled solver maps from tens to thousands of pieces, and JAX keeps them all. XLA
crashes at the limit, which is 65,530 by default, and so after some hundreds of shapes of model.
"""

import gc
import os
import time
from pathlib import Path

import jax

_LIMIT, _MAPPINGS = Path("/proc/sys/vm/max_map_count"), Path("/proc/self/maps")
_COMPILED = "/jax/core/compile/backend_compile_duration"
_SECONDS_BETWEEN_COUNTS = 0.5
"""Near the limit a count takes 30 ms, as long as a small program takes to compile."""


class _Watch:
    """After JAX compiles, drops all compiled code if three quarters of the room is taken."""

    def __init__(self) -> None:
        self.limit = int(_LIMIT.read_text())
        self.others = 0  # Those that dropping did not free, so that it is not done in vain.
        self.counted_at = 0.0

    def __call__(self, event: str, duration_secs: float, **_: str | int) -> None:
        if event != _COMPILED or time.monotonic() < self.counted_at + _SECONDS_BETWEEN_COUNTS:
            return
        count = _count()
        self.others = min(self.others, count)
        if self.limit - count < (self.limit - self.others) / 4:
            jax.clear_caches()
            gc.collect()
            self.others = _count()
        self.counted_at = time.monotonic()


def watch() -> None:
    """Begin, on a system that has such a limit."""
    if os.access(_LIMIT, os.R_OK):
        jax.monitoring.register_event_duration_secs_listener(_Watch())


def _count() -> int:
    return _MAPPINGS.read_bytes().count(b"\n")
