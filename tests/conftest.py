import gc
import os
import sys
import warnings
from pathlib import Path

import jax
import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # The other cores are busy with other tests.
# Tracing makes many small objects. Collecting them less often and not recording where each
# operation came from spares a sixth of the time.
gc.set_threshold(100_000, 50, 100)
jax.config.update("jax_traceback_in_locations_limit", 0)


@pytest.fixture(scope="session")
def data():
    """The folder of published maps and matrices, which are not part of this project."""
    if not os.environ.get("HODOJAX_DATA"):
        pytest.skip("HODOJAX_DATA is unset")
    return Path(os.environ["HODOJAX_DATA"])


@pytest.fixture
def hodojax(tmp_path, monkeypatch, capsys):
    """Run a command in this process, which spares compiling again. Returns status and output."""
    from hodojax.cli import main  # The solvers' tests do without its dependencies.

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "environ", os.environ.copy())  # The command names its cache there.
    monkeypatch.setattr(sys, "unraisablehook", sys.unraisablehook)  # It replaces these too.
    monkeypatch.setattr(warnings, "formatwarning", warnings.formatwarning)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["hodojax", *arguments])
        with pytest.raises(SystemExit) as end:
            main()
        return end.value.code, *capsys.readouterr()

    yield run
    jax.config.update("jax_enable_x64", False)


@pytest.fixture
def x64():
    with jax.enable_x64():
        yield


@pytest.fixture
def caches_kept(monkeypatch):
    """For a test that counts traces or compilations, in a process that is short of mappings."""
    monkeypatch.setattr("hodojax._runtime.mappings._SECONDS_BETWEEN_COUNTS", float("inf"))


@pytest.fixture
def compilations(caches_kept):
    """A list that grows by one for each program that JAX compiles."""
    seen = []

    def listen(event, duration, **_):
        if event.endswith("backend_compile_duration"):
            seen.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield seen
    jax.monitoring.unregister_event_duration_listener(listen)
