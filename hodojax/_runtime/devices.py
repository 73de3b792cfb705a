"""Spreading independent work over devices, on one host or several."""

from collections.abc import Callable, Sequence

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import ArrayLike, PyTree

Devices = Sequence[jax.Device] | None

SPLIT, WHOLE = PartitionSpec("work"), PartitionSpec()


def mesh_of(devices: Sequence[jax.Device]) -> Mesh:
    """The devices along one axis."""
    if not isinstance(devices, Sequence) or not devices or len(set(devices)) < len(devices):
        raise ValueError(
            f"devices must list distinct devices, as jax.devices() does; got {devices}."
        )
    return Mesh(np.array(devices), ("work",))


def leads(mesh: Mesh) -> bool:
    """Whether this is the first of the processes that share some work, which writes its files."""
    return jax.process_index() == min(device.process_index for device in mesh.devices)


def spread(work: Callable[..., PyTree], mesh: Mesh) -> Callable[..., PyTree]:
    """`work(items, *shared)`, with the leading axis of the items and results split over `mesh`.

    Each device runs its own loops and waits for no other. Across hosts, each gets the whole result.
    """

    def run(items: PyTree, *shared: PyTree) -> PyTree:
        specs = SPLIT, *[WHOLE] * len(shared)
        each = jax.shard_map(work, mesh=mesh, in_specs=specs, out_specs=SPLIT, check_vma=False)
        result = each(items, *shared)
        if mesh.is_multi_process:
            return jax.lax.with_sharding_constraint(result, NamedSharding(mesh, WHOLE))
        return result

    return run


def put(tree: PyTree, mesh: Mesh, spec: PartitionSpec) -> PyTree:
    """Place concrete values that every process holds alike."""

    def place(leaf: ArrayLike) -> jax.Array:
        host = np.asarray(leaf)
        return jax.make_array_from_callback(host.shape, NamedSharding(mesh, spec), host.__getitem__)

    return jax.tree.map(place, tree)
