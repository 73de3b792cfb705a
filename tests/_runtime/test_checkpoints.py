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
for number in range(1, 13):
    arrays = {name: np.full(1000, number) for name in "abcd"}
    Checkpoints(sys.argv[1], "psi").save({"number": number}, arrays)
    print(flush=True)
"""


def save(folder, number):
    Checkpoints(folder, "psi").save({"number": number}, {"a": np.full(3, number)})


def number_in(folder):
    saved = Checkpoints(folder, "psi").require()
    assert all((array == saved.about["number"]).all() for array in saved.arrays.values())
    return saved.about["number"]


def test_a_reader_beside_a_writer_in_another_process(tmp_path):
    with started("-c", WRITER, tmp_path, stderr=None) as run:
        run.stdout.readline()
        seen = [number_in(tmp_path)]
        while run.poll() is None:
            seen.append(number_in(tmp_path))
    assert run.returncode == 0
    assert seen == sorted(seen)
    assert number_in(tmp_path) == 12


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
