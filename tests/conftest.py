import os
from pathlib import Path

import jax
import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    """The folder of published maps and matrices, which are not part of this project."""
    if not os.environ.get("HODOJAX_DATA"):
        pytest.skip("HODOJAX_DATA is unset")
    return Path(os.environ["HODOJAX_DATA"])


@pytest.fixture
def x64():
    with jax.enable_x64():
        yield


@pytest.fixture
def compilations():
    """A list that grows by one for each program that JAX compiles."""
    seen = []

    def listen(event, duration, **_):
        if event.endswith("backend_compile_duration"):
            seen.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield seen
    jax.monitoring.unregister_event_duration_listener(listen)
