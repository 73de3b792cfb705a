"""The jobs as a library user meets them. tests/cli runs each one to its end."""

import html
import json
import re
from pathlib import Path

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import squareform

import hodojax as hj
from hodojax import jobs
from hodojax.jobs import benchmark
from hodojax.jobs.kinds import in_fitting_precision
from hodojax.jobs.report import run_folder
from hodojax.jobs.sources import Source
from hodojax.jobs.workloads import WORKLOADS
from tests.processes import python
from tests.references import square_costs, square_curvature

pytestmark = pytest.mark.xdist_group("jobs")  # They share the geometry of four points in float64.


def test_analyze_gives_what_the_command_gives(hodojax, x64, capsys):
    found = hj.analyze("square", p=0.6)
    files = found.save("library")
    assert capsys.readouterr() == ("", "")
    facts = json.loads(hodojax("analyze", "square", "--p", "0.6", "--json")[1])
    theirs = facts.pop("files")
    assert facts == found.facts
    assert hodojax("analyze", "square", "--p", "0.6")[1].startswith(f"{found}\nWrote")
    assert sorted(Path("library").iterdir()) == sorted(files.values())
    for role in ("figure", "explorer"):
        assert files[role].read_bytes() == Path(theirs[role]).read_bytes()
    np.testing.assert_equal(dict(np.load(files["results"])), dict(np.load(theirs["results"])))


@pytest.mark.parametrize("kind", ["model", "path", "matrix", "lists", "jax", "condensed"])
def test_analyze_takes_each_kind_of_source(kind, x64, tmp_path):
    cost = square_costs(0.6)
    hj.save(tmp_path / "square.npz", hj.envs.square(0.6))
    sources = {"model": hj.envs.square(0.6), "path": tmp_path / "square.npz", "matrix": cost}
    sources |= {"lists": cost.tolist(), "jax": jax.device_put(cost), "condensed": squareform(cost)}
    found = hj.analyze(sources[kind])
    assert_allclose(found.cost, cost)
    assert found.embedding.curvature == pytest.approx(square_curvature(0.6))
    assert (found.result is None) == (kind not in ("model", "path"))
    assert not np.shares_memory(found.cost, cost)


def test_a_notebook_shows_the_words_the_figure_and_the_explorer(x64, tmp_path):
    rows = [",".join([f"<b>{i}", *map(str, row)]) for i, row in enumerate(square_costs(0.6))]
    (tmp_path / '"<i>.csv').write_text("\n".join(rows))
    found = hj.analyze(tmp_path / '"<i>.csv')
    shown = found._repr_html_()
    assert re.findall(r"<(\w+)", shown) == ["pre", "img", "iframe"]
    assert 'sandbox="allow-scripts allow-downloads"' in shown
    assert html.unescape(re.search(r'srcdoc="([^"]*)"', shown)[1]) == found.explorer()
    assert html.escape(str(found)) in shown
    assert repr(found) == """Analysis('"<i>.csv')"""


LIGHT = """
import sys, jax
before = dict(jax.config.values)
import hodojax as hj
hj.hitting_costs, hj.embed, hj.load, hj.sweep, hj.score, hj.goal_q_learning, hj.pattern_cost
assert hj.analyze("square", p=0.6).facts["dtype"] == "float32"
hj.jobs.bench
assert before.items() <= jax.config.values.items()
assert not {"flax", "pandas", "matplotlib", "plotly", "xarray"} & set(sys.modules)
hj.jobs.learn, hj.jobs.bisim
assert "flax" not in sys.modules
hj.jobs.hidden  # Its agent is Flax's.
assert not {"orbax", "pandas", "xarray", "ale_py"} & set(sys.modules)
"""


def test_imports_and_jobs_set_no_flag_and_load_only_what_they_need():
    python("-c", LIGHT)


BAD = {
    "analyze": {
        "source": [None, {}, np.ones((2, 3)), [[0, np.nan], [1, 0]], [[0, -1], [1, 0]], ["a"]],
        "goals": [0, [[1, 2]], "all", True],
        "dim": [0, 2.5, None],
        "kind": ["fast", 3],
        "gamma": [0.9],
        "goal": [3, "done"],
        "progress": ["no"],
        "speed": [1],
    },
    "learn": {
        "source": [3],
        "num_steps": [0, 1e6],
        "num_envs": ["4"],
        "textbook": ["no"],
        "seed": [-1],
    },
    "bisim": {
        "source": [np.eye(2)],
        "gamma": [1, "0.9"],
        "goals": ["3,5", (3, 5)],
        "kind": ["fast", None],
        "epsilon": [-1, np.nan],
        "state": [-1, 99, 0.5],
    },
    "psi": {
        "gamma": [None],
        "absorbing": ["no", True],
        "on_policy": ["no"],
        "config": [{}],
        "num_steps": [0],
        "seed": [0.5],
        "out": [True],
    },
    "atari": {
        "game": [3],
        "num_steps": [0],
        "pixels": ["no"],
        "agent": [3],
        "episodes": [0],
        "held_out": [None],
        "psi_steps": [1.5],
        "gamma": [2],
        "seed": ["0"],
        "out": [3],
    },
    "hidden": {"source": [3], "num_steps": [0], "budget": [-1], "seed": [None]},
    "sweep": {
        "source": [None],
        "start": [-1, 1, "0"],
        "stop": [2],
        "points": [0],
        "goals": [None],
        "p": [0.5],
        "out": [3],
    },
    "bench": {"workloads": ["spectrum", ["nothing"]], "small": ["no"]},
}


@pytest.mark.parametrize(
    ("job", "name", "value"),
    [(job, name, value) for job, bad in BAD.items() for name in bad for value in bad[name]],
)
def test_a_bad_option_is_refused_by_name(job, name, value):
    with pytest.raises((ValueError, TypeError), match=rf"\b{name}\b"):
        getattr(jobs, job)(**{name: value})


def test_options_do_not_apply_to_a_model_that_is_already_built():
    with pytest.raises(ValueError, match="slip does not apply"):
        hj.analyze(hj.envs.square(0.5), slip=0.1)


@pytest.mark.parametrize("suffix", [".mdp", ".POMDP"])
def test_a_process_keeps_the_names_in_its_file(tmp_path, suffix):
    path = tmp_path / f"swap{suffix}"
    path.write_text("states: a b\nactions: swap\nT: swap\n0 1\n1 0\n")
    process, pricing = Source.of(path, {}).process()
    assert pricing == ("Pricing", "Each step costs 1.")
    assert (process.action_names, process.outcome_names) == (("swap",), ("a", "b"))


def test_a_goal_that_is_never_met_is_refused_by_name():
    stays = hj.HiddenProcess.classical(np.eye(2)[:, None], np.eye(2), initial=[1.0, 0.0])
    with pytest.raises(ValueError, match=r"The goal \*:1 is never met"):
        jobs.hidden(stays, goals=[[(None, 0)], [(None, 1)]])


def test_runs_on_different_models_are_kept_in_different_folders():
    runs = [(0.5, 0), (0.5, np.int64(0)), (0.6, 0), (0.5, 1)]
    first, same, *others = (run_folder("out", "{}", hj.envs.square(p), seed=s) for p, s in runs)
    assert first == same
    assert len({first, *others}) == 3


def test_a_large_job_falls_back_on_float64(x64):
    tried = []

    def solve(mdp):
        tried.append(mdp.costs.dtype)
        if mdp.costs.dtype == np.float32:
            raise hj.ConvergenceError

    for size in (16, 10**7):
        in_fitting_precision(solve, hj.envs.square(0.5), size)
    assert_array_equal(tried, [np.float64, np.float32, np.float64])


@pytest.mark.parametrize("name", WORKLOADS)
@pytest.mark.slow
def test_each_workload_agrees_with_float64(name, x64, monkeypatch):
    limits = {"copy_bandwidth": 1e9, "matrix_rate": 1e9}
    monkeypatch.setattr(benchmark, "device_limits", lambda: limits)
    found = jobs.bench([name], small=True).facts["workloads"][name]
    assert (found["agrees"], found["dtype"]) == (True, "float32")
    assert 0 < found["float64_error"] < 1e-4  # With none at all, both ran in one precision.
    assert found["fraction_of_limit"] > 0
