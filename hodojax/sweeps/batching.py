"""A function of one point, compiled once for blocks of points on any number of devices."""

import dataclasses
import functools
import math
from collections.abc import Callable, Hashable, Iterator, Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core
from jax.sharding import Mesh
from jax.tree_util import PyTreeDef

from hodojax._runtime import tuning
from hodojax._runtime.arrays import AnyArray, Numbers
from hodojax._runtime.devices import SPLIT, put, spread
from hodojax._runtime.memory import block_size, device_bytes, on_cpu, require_memory
from hodojax._runtime.storage import digest
from hodojax.sweeps.programs import constants, identity, working_bytes

Arrays = dict[str, AnyArray]
PointFunction = Callable[..., Mapping[str, Numbers]]
Region = tuple[slice, ...]


class Batched:
    """`fn` on the product of `axes`. Its results gain a flag, `converged`, unless they have one."""

    def __init__(self, fn: PointFunction, axes: Mapping[str, np.ndarray], mesh: Mesh) -> None:
        def point(values: list[jax.Array]) -> Arrays:
            return _flagged(fn(**dict(zip(sorted(axes), values, strict=True))))

        self.axes, self.mesh = axes, mesh
        self.grid = tuple(len(values) for values in axes.values())
        self._dtypes = {k: jax.dtypes.canonicalize_dtype(v.dtype) for k, v in axes.items()}
        # Without its unused arguments, a function of x alone would read like one of y alone.
        self._traced = jax.jit(point, keep_unused=True).trace(
            [jax.ShapeDtypeStruct((), self._dtypes[name]) for name in sorted(axes)]
        )
        self.outputs: dict[str, jax.ShapeDtypeStruct] = self._traced.out_info
        program = self._traced.jaxpr
        trees = jax.tree.structure(dict.fromkeys(axes, 0)), jax.tree.structure(self.outputs)
        self._block = _for_blocks(_Point(identity(program), trees, program), mesh)

    def block(self, memory: float | None) -> tuple[int, ...]:
        """The shape of a block whose share on each device fits in `memory` bytes."""
        each = max(working_bytes(self._traced.jaxpr.jaxpr), 64)
        require_memory(each / 4, "One point of this sweep", "Make the function smaller.")
        if memory is None:
            full = min(device_bytes() / 4, tuning.ACCELERATOR_SWEEP_BYTES)
            memory = tuning.CPU_SWEEP_BYTES if on_cpu() else full
        most = block_size(each, math.prod(self.grid), memory) * self.mesh.size
        shape: list[int] = []
        for length in reversed(self.grid):  # Equal pieces leave little to spare in the last block.
            shape.insert(0, math.ceil(length / math.ceil(length / most)))
            most //= shape[0]
        return tuple(shape)

    def regions(self, block: tuple[int, ...], start: int = 0) -> Iterator[Region]:
        """The blocks in order, from the one numbered `start`."""
        counts = [-(-length // size) for length, size in zip(self.grid, block, strict=True)]
        for number in range(start, math.prod(counts)):
            corner = np.multiply(np.unravel_index(number, counts), block)
            yield tuple(map(slice, corner.tolist(), np.minimum(corner + block, self.grid).tolist()))

    def fingerprint(self) -> str | None:
        """A digest of the program and its constants; None if it calls back into Python."""
        text = self._traced.lower().as_text()
        return None if "_callback" in text else digest(text, *constants(self._traced.jaxpr))

    def start(self, region: Region, block: tuple[int, ...]) -> Callable[[], Arrays]:
        """Set the devices to work on a region. The function returned waits for the results."""
        shape = extent(region)
        count, padded = math.prod(shape), -(-math.prod(block) // self.mesh.size) * self.mesh.size
        parts = (values[part] for values, part in zip(self.axes.values(), region, strict=True))
        points = {
            name: np.pad(values.ravel(), (0, padded - count), "edge").astype(self._dtypes[name])
            for name, values in zip(self.axes, np.meshgrid(*parts, indexing="ij"), strict=True)
        }
        results = self._block(put(points, self.mesh, SPLIT))
        return lambda: {
            name: np.asarray(values)[:count].reshape(*shape, *values.shape[1:])
            for name, values in results.items()
        }


def extent(region: Region) -> tuple[int, ...]:
    return tuple(part.stop - part.start for part in region)


@dataclasses.dataclass(frozen=True)
class _Point:
    key: Hashable
    trees: tuple[PyTreeDef, PyTreeDef]
    program: core.ClosedJaxpr = dataclasses.field(compare=False)

    def function(self, values: Arrays) -> Arrays:
        return self.trees[1].unflatten(core.jaxpr_as_fun(self.program)(*jax.tree.leaves(values)))


@functools.lru_cache(8)
def _for_blocks(point: _Point, mesh: Mesh) -> Callable[[Arrays], Arrays]:
    def blockwise(points: Arrays) -> Arrays:
        # A point that fills a block by itself keeps the branches that vmap would flatten.
        alone = len(next(iter(points.values()))) == 1
        return jax.lax.map(point.function, points) if alone else jax.vmap(point.function)(points)

    return jax.jit(spread(blockwise, mesh) if mesh.size > 1 else blockwise)


def _flagged(results: object) -> Arrays:
    if not isinstance(results, Mapping) or not all(isinstance(name, str) for name in results):
        raise ValueError(
            "The function must return a dict of named arrays, such as {'cost': result.cost}; "
            f"got {type(results).__name__}."
        )
    arrays = {}
    for name, value in results.items():
        try:
            arrays[name] = jnp.asarray(value)
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"The result {name!r} must be an array; got {type(value).__name__}."
            ) from error
    flag = arrays.get("converged")
    if flag is None:
        has_nan = [jnp.isnan(array).any() for array in arrays.values()]
        return arrays | {"converged": ~jnp.array(has_nan, bool).any()}
    if flag.shape or flag.dtype != bool:
        raise ValueError(f"The result 'converged' must be one boolean; got {jax.typeof(flag)}.")
    return arrays
