"""Memory planning: what the device can hold, and refusing what it cannot."""

import contextlib
import functools
import os
import sys
from pathlib import Path, PurePosixPath

import jax
from rich.filesize import decimal

from hodojax._runtime import mappings, tuning

mappings.watch()  # Here, since every solver imports this.


def on_cpu() -> bool:
    """Whether work runs on a CPU, where blocks should fit the cache rather than fill the chip."""
    return jax.default_backend() == "cpu"


def device_bytes() -> float:
    """The memory of the default device."""
    stats = jax.local_devices()[0].memory_stats()
    if stats and "bytes_limit" in stats:
        return stats["bytes_limit"]
    return host_bytes()


def host_bytes() -> float:
    """The least of this machine's memory and of the limits on its container and this process."""
    if sys.platform == "win32":
        return float("inf")
    machine = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    if sys.platform != "linux":
        return machine
    return min(machine, _container_bytes(Path("/")), _process_bytes())


@functools.cache
def _container_bytes(root: Path) -> float:
    """The tightest limit on this process's control group and those above it, in version 1 or 2.

    Inside a container the group's own path may be missing, and its limit is then at the top.
    """
    limits, top = [float("inf")], root / "sys/fs/cgroup"
    with contextlib.suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            if controllers and "memory" not in controllers.split(","):
                continue
            file = "memory.limit_in_bytes" if controllers else "memory.max"
            group = PurePosixPath(name.lstrip("/"))
            for each in (group, *group.parents):
                with contextlib.suppress(OSError, ValueError):  # No limit is spelled "max".
                    limits.append(int((top / controllers / each / file).read_text()))
    return min(limits)


def _process_bytes() -> float:
    """What `ulimit -v` and `ulimit -d` leave. JAX alone takes over a gigabyte of addresses."""
    import resource

    left = [float("inf")]
    for kind, column in (resource.RLIMIT_AS, 0), (resource.RLIMIT_DATA, 5):
        if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            pages = int(Path("/proc/self/statm").read_text().split()[column])
            left.append(max(limit - pages * resource.getpagesize(), 0))
    return min(left)


def block_size(each: float, count: int, budget: float | None = None) -> int:
    """How many of `count` items, which take `each` bytes to work on, to take at once."""
    if budget is None:
        budget = tuning.CPU_BLOCK_BYTES if on_cpu() else tuning.ACCELERATOR_BLOCK_BYTES
    return int(min(max(budget // max(each, 1), 1), count))


def require_memory(size: float, what: str, remedy: str) -> None:
    """Refuse a job that needs `size` bytes if less is available."""
    if size > (available := device_bytes()):
        need, has = decimal(int(size)), decimal(int(available))
        raise ValueError(f"{what} would need {need} of memory, and {has} is available. {remedy}")
