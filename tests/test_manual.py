"""The README and the docs: their code runs, their links hold, and their lists are complete."""

import inspect
import itertools
import re
from pathlib import Path

import pytest

import hodojax as hj
from hodojax import atari, jobs, pictures
from tests.processes import LIMIT

ROOT = Path(__file__).parents[1]
PAGES = {page: page.read_text("utf-8") for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}
CODE = {p.name: re.findall(r"```python\n(.*?)```", text, re.S) for p, text in PAGES.items()}


@pytest.mark.slow
@pytest.mark.parametrize("page", sorted(name for name in CODE if CODE[name]))
def test_code_runs_and_prints_what_it_says(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    code = "\n".join(CODE[page])
    exec(code, {})
    printed = capsys.readouterr().out
    numbers = [float(x) for x in re.findall(r"\d+\.\d*", printed)]
    for said in re.findall(r"print\(.*# (True|False|[\d.\[\] ]+)$", code, re.M):
        assert said in printed or all(
            pytest.approx(float(x), 1e-3) in numbers for x in said.strip("[]").split()
        )


def test_links_lead_to_a_file_and_a_heading():
    for page, text in PAGES.items():
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
            target = (page.parent / path).resolve() if path else page
            assert target.exists(), (page.name, path)
            headings = re.findall(r"^#+ (.*)", PAGES.get(target, ""), re.M)
            anchors = [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
            assert not anchor or anchor in anchors, (page.name, anchor)


@pytest.mark.parametrize("module", [hj, hj.envs, jobs, pictures, atari], ids=lambda m: m.__name__)
def test_the_reference_has_every_public_name_and_each_has_a_docstring(module):
    listed = PAGES[ROOT / "docs/reference.md"].splitlines()
    for name in set(module.__all__) - ({"analyze", "envs", "jobs"} if module is hj else set()):
        assert f"::: {module.__name__}.{name}" in listed
        assert inspect.getdoc(getattr(module, name))


def test_the_bibliography_has_just_what_the_source_cites():
    entries = re.findall(r"^- ([^,]+),.*? \((\d{4})\)", PAGES[ROOT / "docs/bibliography.md"], re.M)
    files = itertools.chain(*(ROOT.glob(f"hodojax/**/*.{end}") for end in ("py", "h", "cc")))
    text = " ".join(path.read_text("utf-8") for path in [*files, ROOT / "benchmarks/qvbs.py"])
    text = re.sub(r"\s+(// )?", " ", text).lower()
    cited = re.findall(r"(?=(.{70}(?:[a-zć.]{2}, |[a-zć.] \()(?:18|19|20)\d\d)[);,])", text)

    def cites(words, author, year):
        return words.endswith(year) and author.lower() in words

    assert [entry for entry in entries if not any(cites(words, *entry) for words in cited)] == []
    assert [words for words in cited if not any(cites(words, *entry) for entry in entries)] == []


@pytest.mark.slow
@pytest.mark.parametrize("name", ["hodological_space", "state_similarity"])
def test_a_notebook_runs_and_draws(name, tmp_path):
    import nbclient
    import nbformat

    notebook = nbformat.read(ROOT / f"examples/{name}.ipynb", 4)
    nbclient.execute(notebook, cwd=str(tmp_path), timeout=LIMIT)
    shown = [
        output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", [])
    ]
    assert sum("image/png" in data for data in shown) >= 3
