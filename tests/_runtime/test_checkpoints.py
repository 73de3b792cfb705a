import contextlib
import shutil
from subprocess import PIPE

import numpy as np
import orbax.checkpoint as ocp
import pytest

from hodojax._runtime import storage
from hodojax._runtime.checkpoints import Checkpoints
from tests.processes import started

WRITER = """
import sys
import numpy as np
from hodojax._runtime.checkpoints import Checkpoints
store = Checkpoints(sys.argv[1], "psi")
with store.writing():
    for number in range(1, 13):
        store.save({"number": number}, {name: np.full(1000, number) for name in "abcd"})
        print(flush=True)
    sys.stdin.read()
"""


def save(folder, number):
    store = Checkpoints(folder, "psi")
    with store.writing():
        store.save({"number": number}, {"a": np.full(3, number)})


def number_in(folder):
    saved = Checkpoints(folder, "psi").require()
    assert all((array == saved.about["number"]).all() for array in saved.arrays.values())
    return saved.about["number"]


def test_a_live_writer_admits_readers_and_a_killed_one_the_next_writer(tmp_path):
    with started("-c", WRITER, tmp_path, stdin=PIPE, stderr=None) as run:
        run.stdout.readline()
        seen = [number_in(tmp_path)]
        while seen[-1] < 12 and run.poll() is None:
            seen.append(number_in(tmp_path))
        with pytest.raises(ValueError, match="Another run is writing"):
            save(tmp_path, 13)
    assert seen == sorted(seen)
    assert number_in(tmp_path) == 12
    save(tmp_path, 13)
    assert [path.name for path in tmp_path.iterdir()] == ["step_13"]


def test_a_path_is_no_pattern(tmp_path):
    folder = tmp_path / "lr[0.1]" / "*?{a,b} #%20"
    save(folder, 1)
    save(folder, 2)
    assert number_in(folder) == 2


@pytest.mark.parametrize("lost", ["manifest.ocdbt", "values"])
def test_a_save_that_cannot_be_read_keeps_the_last(tmp_path, monkeypatch, lost):
    save(tmp_path, 1)
    write = ocp.Checkpointer.save

    def faulty(self, path, args):
        if lost == "values":
            args = ocp.args.Composite(
                about=args["about"], arrays=ocp.args.PyTreeSave({"a": np.zeros(3, int)})
            )
        write(self, path, args=args)
        (path / "arrays" / lost).unlink(missing_ok=True)

    monkeypatch.setattr(ocp.Checkpointer, "save", faulty)
    with pytest.raises(ValueError, match="could not be read back"):
        save(tmp_path, 2)
    assert number_in(tmp_path) == 1
    assert [path.name for path in tmp_path.iterdir()] == ["step_1"]


def test_a_run_that_lost_its_folder_leaves_the_next_run_alone(tmp_path):
    folder = tmp_path / "run"
    first, second = Checkpoints(folder, "psi"), Checkpoints(folder, "psi")
    with contextlib.ExitStack() as later:
        with first.writing():
            shutil.rmtree(folder)
            later.enter_context(second.writing())
            second.save({"number": 7}, {"a": np.full(3, 7)})
            with pytest.raises(ValueError, match="deleted or moved"):
                first.save({"number": 1}, {"a": np.full(3, 1)})
        with pytest.raises(ValueError, match="Another run is writing"):
            save(folder, 2)
    assert number_in(folder) == 7


@pytest.mark.parametrize("quietly", [False, True])
def test_a_checkpoint_that_is_replaced_during_a_read_is_read_again(tmp_path, monkeypatch, quietly):
    save(tmp_path, 1)
    restore = ocp.Checkpointer.restore

    def overtaken(*arguments, **options):
        monkeypatch.undo()
        found = restore(*arguments, **options)
        found["arrays"]["a"] = np.zeros(3)
        save(tmp_path, 2)
        return found if quietly else restore(*arguments, **options)

    monkeypatch.setattr(ocp.Checkpointer, "restore", overtaken)
    assert number_in(tmp_path) == 2


def test_only_a_writer_changes_the_folder(tmp_path):
    save(tmp_path, 1)
    (tmp_path / "step_2.orbax-checkpoint-tmp" / "arrays").mkdir(parents=True)
    paths = [tmp_path, *tmp_path.rglob("*")]
    before = {path: path.stat() for path in paths}
    for path in paths:
        path.chmod(0o555)
    try:
        assert number_in(tmp_path) == 1
    finally:
        for path in paths:
            path.chmod(before[path].st_mode)
    after = {path: path.stat().st_mtime_ns for path in [tmp_path, *tmp_path.rglob("*")]}
    assert after == {path: stat.st_mtime_ns for path, stat in before.items()}
    save(tmp_path, 2)
    assert [path.name for path in tmp_path.iterdir()] == ["step_2"]


def test_a_folder_whose_name_only_resembles_a_step_is_kept(tmp_path):
    (tmp_path / "step_size_0.1").mkdir()
    with pytest.raises(ValueError, match="holds something else"):
        save(tmp_path, 1)
    assert [path.name for path in tmp_path.iterdir()] == ["step_size_0.1"]


def test_what_cannot_be_read_is_named(tmp_path, monkeypatch):
    with pytest.raises(ValueError, match="holds no checkpoint"):
        number_in(tmp_path / "absent")
    assert not (tmp_path / "absent").exists()
    with monkeypatch.context() as patch:
        patch.setitem(storage.VERSIONS, "psi", storage.VERSIONS["psi"] + 1)
        save(tmp_path, 1)
    with pytest.raises(ValueError, match="newer hodojax"):
        number_in(tmp_path)
    with pytest.raises(ValueError, match=r"not hodojax\.agent"):
        Checkpoints(tmp_path, "agent").load()
    (tmp_path / "step_2").mkdir()
    with pytest.raises(ValueError, match="not a whole checkpoint"):
        number_in(tmp_path)
