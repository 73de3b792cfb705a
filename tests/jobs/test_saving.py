"""Saving into a used folder: through kills, failures and other writers."""

import itertools
import os
import signal
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure

from hodojax._runtime.storage import atomic_set
from hodojax.jobs.report import Output, Report
from tests.processes import python

NAMES = ["results.npz", "figure.png", "explorer.html"]


def save(folder, run):
    with atomic_set(folder, NAMES) as draft:
        for name in NAMES:
            (draft / name).write_text(run)


def shown(folder):
    return {name: (folder / name).read_text() for name in NAMES if (folder / name).exists()}


# Python tells an audit hook of every open, rename and removal, just before it happens.
KILLED = """
import itertools, os, signal, sys
from pathlib import Path
from hodojax._runtime.storage import atomic_set

for step in itertools.count():
    folder = Path(sys.argv[1], str(step))
    folder.mkdir()
    for name in sys.argv[2:]:
        (folder / name).write_text("old")
    if not os.fork():
        signal.alarm(60)
        events = itertools.count()
        sys.addaudithook(lambda *_: next(events) == step and os.kill(os.getpid(), signal.SIGKILL))
        with atomic_set(folder, sys.argv[2:]) as draft:
            for name in sys.argv[2:]:
                (draft / name).write_text("new")
        os._exit(0)
    if not os.WIFSIGNALED(os.wait()[1]):
        break
"""


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="It needs fork and kill.")
def test_a_kill_at_any_step_mixes_no_runs_and_a_rerun_tidies_up(tmp_path):
    python("-c", KILLED, tmp_path, *NAMES)
    states = set()
    for folder in tmp_path.iterdir():
        found = shown(folder)
        [run] = set(found.values())
        assert NAMES[0] in found
        if found != dict.fromkeys(NAMES, "old"):  # Then the new set is whole, wherever it lies.
            new = [
                path.name
                for path in folder.rglob("*.*")
                if path.name in NAMES and path.read_text() == "new"
            ]
            assert sorted(new) == sorted(NAMES)
        states.add((run, len(found)))
        save(folder, "next")
        assert sorted(os.listdir(folder)) == sorted(NAMES)
    assert states == set(itertools.product(("old", "new"), (1, 2, 3)))


@pytest.mark.parametrize("failing", ["figure", "explorer"])
def test_a_report_that_cannot_be_drawn_leaves_the_last_one(tmp_path, monkeypatch, failing):
    def interrupted(_):
        raise KeyboardInterrupt

    save(tmp_path, "old")
    output = Output("results", NAMES, Figure, (None, None))
    monkeypatch.setattr(Report, failing, interrupted)
    with pytest.raises(KeyboardInterrupt):
        Report("", {}, [], {"cost": np.eye(2)}, None, output).save(tmp_path)
    assert shown(tmp_path) == dict.fromkeys(NAMES, "old")
    assert len(os.listdir(tmp_path)) == len(NAMES)


def test_a_rerun_removes_what_earlier_releases_left_and_nothing_else(tmp_path):
    others = ["notes.partial", f".other.npz.{uuid.uuid4().hex}.partial", ".results.npz.bak"]
    for name in [
        *others,
        *(f".{name}.{uuid.uuid4().hex}.partial" for name in [*NAMES, "m[1].npz"]),
    ]:
        (tmp_path / name).touch()
    save(tmp_path, "new")
    with atomic_set(tmp_path, ["m[1].npz"]) as draft:
        (draft / "m[1].npz").touch()
    assert sorted(os.listdir(tmp_path)) == sorted([*others, *NAMES, "m[1].npz"])


def test_a_live_writer_is_left_alone(tmp_path):
    with atomic_set(tmp_path, NAMES[1:2]) as single, atomic_set(tmp_path, NAMES) as draft:
        (single / NAMES[1]).write_text("slowest")
        for name in NAMES:
            (draft / name).write_text("slow")
        save(tmp_path, "quick")
        assert shown(tmp_path) == dict.fromkeys(NAMES, "quick")
    assert shown(tmp_path) == dict.fromkeys(NAMES, "slow") | {NAMES[1]: "slowest"}


def test_runs_that_end_together_take_turns(tmp_path, monkeypatch):
    replace = Path.replace

    def watched(path, target):
        replace(path, target)
        assert len(set(shown(tmp_path).values())) == 1

    monkeypatch.setattr(Path, "replace", watched)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda run: save(tmp_path, str(run)), range(24)))
    assert sorted(os.listdir(tmp_path)) == sorted(NAMES)
