PYTHON ?= python3
VENV ?= .venv

.PHONY: demo test lint bench

demo: $(VENV)/.with-gymnasium
	$(VENV)/bin/hodojax analyze

test: $(VENV)/.with-dev
	$(VENV)/bin/pytest -q -n 2

lint: $(VENV)/.with-dev
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy

bench: $(VENV)/.with-peers
	$(VENV)/bin/python -m benchmarks

$(VENV)/bin/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.with-%: pyproject.toml | $(VENV)/bin/pip
	$(VENV)/bin/pip install -q --no-compile -e ".[$*]"
	touch $@
