"""`bench`: the engine's workloads, timed against the device's own limits."""

import platform
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from importlib.metadata import version
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from rich.filesize import decimal

from hodojax import __version__
from hodojax._runtime import native
from hodojax._runtime.checks import check_choice, check_flag, check_instance
from hodojax._runtime.memory import device_bytes, on_cpu
from hodojax._runtime.progress import stages
from hodojax._runtime.storage import header
from hodojax._runtime.words import Line, percent
from hodojax.jobs.report import Facts, Output, Report, device_name
from hodojax.jobs.workloads import WORKLOADS, Limit, Workload

T = TypeVar("T")

TOLERANCE = 1e-3
"""The most that a workload may differ from float64, as a share of its largest value."""


def bench(
    workloads: Sequence[str] | None = None, *, small: bool = False, progress: bool | None = None
) -> Report:
    """Time the engine in float32, at a size that suits the device, and check it against float64.

    The report has only facts and words. A workload that fails its check has `agrees` false.

    Args:
        workloads: a list of their names. By default, all.
        small: use tiny sizes, as a check.
    """
    check_instance(workloads, "workloads", list | tuple | None)
    for name in workloads or ():
        check_choice(name, "Each of the workloads", WORKLOADS)
    scale = 0 if check_flag(small, "small") else 1 if on_cpu() or device_bytes() < 6e9 else 2
    results = {}
    with stages(progress) as announce, jax.enable_x64(False):
        announce("Measuring the device")
        limits = device_limits()
        for name in workloads or WORKLOADS:
            announce(f"Running {name}")
            results[name] = measure(WORKLOADS[name](scale), limits)
    versions = {"hodojax": __version__, "python": platform.python_version()}
    facts = {
        **header("bench"),
        "platform": jax.default_backend(),
        "kernels": native.describe() if on_cpu() else "the JAX definition",
        "versions": versions | {name: version(name) for name in ("jax", "jaxlib")},
        "limits": limits,
        "workloads": results,
    }
    return Report(device_name(), facts, [*_lines(facts)], {}, None, Output("bench", ["bench.json"]))


def device_limits() -> dict[Limit, float]:
    """Bytes read and written in a second, and float32 operations in a second at full precision."""
    count = int(min(2**26 if on_cpu() else 2**29, device_bytes() // 32))
    buffer = [jnp.zeros(count, np.float32)]
    bump = jax.jit(lambda x: x + 1, donate_argnums=0)  # In place: fresh pages would cost more.

    def copy() -> jax.Array:
        buffer.append(bump(buffer.pop()))
        return buffer[0]

    side = 2048 if on_cpu() else 8192
    matrix = jax.random.normal(jax.random.key(0), (side, side), np.float32)
    square = jax.jit(lambda x: jnp.matmul(x, x, precision="highest"))
    return {
        "copy_bandwidth": 8 * count / _seconds(copy)[0],
        "matrix_rate": 2 * side**3 / _seconds(lambda: square(matrix))[0],
    }


def measure(workload: Workload, limits: dict[Limit, float]) -> Facts:
    """Compile, run and check a workload."""
    arguments = jax.block_until_ready(jax.device_put(workload.arguments))
    start = time.perf_counter()
    program = jax.jit(workload.run).lower(*arguments).compile()
    compiling = time.perf_counter() - start
    seconds, result = _seconds(lambda: program(*arguments))
    found = np.asarray(workload.sample(result))
    with jax.enable_x64(), jax.default_device(jax.devices("cpu")[0]):
        expected = np.asarray(workload.reference())
    error = abs(found - expected).max() / abs(expected).max()
    plan = program.memory_analysis()
    assert plan is not None
    held = plan.argument_size_in_bytes + plan.temp_size_in_bytes + plan.output_size_in_bytes
    return {
        "size": workload.size,
        "dtype": str(found.dtype),
        "compile_seconds": compiling,
        "run_seconds": seconds,
        "throughput": workload.items / seconds,
        "unit": f"{workload.unit}/s",
        "peak_bytes": held - plan.alias_size_in_bytes,
        "float64_error": error,
        "agrees": error <= TOLERANCE,
        "limit": workload.limit,
        "fraction_of_limit": workload.work(result) / seconds / limits[workload.limit],
    }


def _seconds(work: Callable[[], T]) -> tuple[float, T]:
    """The median time of up to five warm runs, and the result."""
    times: list[float] = []
    result = jax.block_until_ready(work())
    while len(times) < 5 and sum(times) < 5:
        del result
        start = time.perf_counter()
        result = jax.block_until_ready(work())
        times.append(time.perf_counter() - start)
    return statistics.median(times), result


def _lines(facts: Facts) -> Iterator[Line]:
    bandwidth, rate = facts["limits"]["copy_bandwidth"], facts["limits"]["matrix_rate"]
    speeds = f"copies {decimal(int(bandwidth))}/s, multiplies matrices at {rate / 1e9:,.0f} GFLOP/s"
    yield "Device", f"{device_name()}: {speeds}."
    yield "Kernels", f"It runs {facts['kernels']}."
    yield "Versions", ", ".join(f"{name} {number}" for name, number in facts["versions"].items())
    for name, found in facts["workloads"].items():
        text = (
            f"{found['size']} in {found['dtype']}: {found['run_seconds']:.3g} s after "
            f"{found['compile_seconds']:.1f} s to compile, {found['throughput']:.3g} "
            f"{found['unit']}, {percent(found['fraction_of_limit'])} of the "
            f"{found['limit'].replace('_', ' ')}, {decimal(found['peak_bytes'])} at peak, "
            f"{found['float64_error']:.0e} from float64."
        )
        yield name, text
    if wrong := [name for name, found in facts["workloads"].items() if not found["agrees"]]:
        yield "Wrong", f"{', '.join(wrong)} differed from float64 by over {TOLERANCE:g}."
