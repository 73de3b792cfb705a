import runpy
from pathlib import Path

import jax
import pytest

from tests.references import square_curvature


def run(name):
    try:
        return runpy.run_path(str(Path(__file__).parents[1] / "examples" / f"{name}.py"))
    finally:
        jax.config.update("jax_enable_x64", False)


def test_design_curvature():
    assert square_curvature(float(run("design_curvature")["p"])) == pytest.approx(1, abs=1e-3)


def test_recover_model():
    errors = run("recover_model")["errors"]
    assert errors[0] < 1e-9
    assert errors == sorted(errors)
