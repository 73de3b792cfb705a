"""Several devices, in processes of their own because JAX fixes its devices when it starts."""

import contextlib
import socket

import numpy as np
import pytest
import xarray

import hodojax as hj
from tests.neural.test_psi import CELLS, train
from tests.processes import started

WORK = """
import contextlib, sys, jax, numpy as np, pytest
folder, port, number, count, each = sys.argv[1], *map(int, sys.argv[2:])
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", each)
if count > 1:
    address = f"127.0.0.1:{port}"
    jax.distributed.initialize(
        address, count, number, cluster_detection_method="deactivate",
        coordinator_bind_address=address,
    )
import hodojax as hj
from hodojax._runtime.checkpoints import Checkpoints
from tests._runtime.test_devices import AXES, MAZE, waves
assert jax.device_count() == count * each
kept = hj.sweep(waves, AXES, memory=200)
saved = hj.sweep(waves, AXES, memory=200, out=f"{folder}/s.zarr")
assert saved.equals(kept)
with pytest.raises(ValueError, match="Another host" if number else "axes differ"):
    hj.sweep(waves, AXES | {"n": [1]}, out=f"{folder}/s.zarr")
store = Checkpoints(f"{folder}/network", "psi")
with pytest.raises(ValueError, match="first host") if number else contextlib.nullcontext():
    with store.writing():
        store.save({}, {"y": kept.y.values})
solved = hj.hitting_costs(MAZE, np.arange(7), devices=jax.devices())
np.savez(f"{folder}/{number}.npz", y=kept.y, cost=solved.cost, policy=solved.policy)
assert (store.require().arrays["y"] == kept.y).all()
if count == 1:
    from tests.neural.test_psi import CELLS, train
    np.save(f"{folder}/psi.npy", train(num_steps=9, config="paper-atari").pairwise(CELLS))
"""

AXES = {"x": np.linspace(0, 1, 11), "n": np.arange(7)}
MAZE = hj.envs.random_mdp(10, 3, 3)


def waves(x, n):
    return {"y": x * n + 1}


def check(folder, processes, devices_each):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    commands = ([folder, port, number, processes, devices_each] for number in range(processes))
    with contextlib.ExitStack() as stack:
        running = [stack.enter_context(started("-c", WORK, *c, stderr=None)) for c in commands]
        assert [process.wait() for process in running] == [0] * processes
    swept, solved = hj.sweep(waves, AXES), hj.hitting_costs(MAZE)
    xarray.testing.assert_equal(xarray.open_dataset(folder / "s.zarr"), swept)
    for number in range(processes):
        found = np.load(folder / f"{number}.npz")
        np.testing.assert_array_equal(found["y"], swept.y)
        np.testing.assert_allclose(found["cost"], solved.cost[:7], 2 * solved.error_bound)
        np.testing.assert_array_equal(found["policy"], solved.policy[:7])


@pytest.mark.slow
def test_three_devices_equal_one(tmp_path):
    check(tmp_path, 1, 3)
    alone = train(num_steps=9, config="paper-atari").pairwise(CELLS)
    np.testing.assert_allclose(np.load(tmp_path / "psi.npy"), alone, atol=1e-5)


def test_two_processes_on_loopback_equal_one(tmp_path):
    check(tmp_path, 2, 2)
