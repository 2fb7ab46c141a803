PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test test-slow lint bench

demo: $(VENV)/installed
	$(BIN)/tdlearn train dqn CartPole-v1

# Most of the time goes to compiling, which a lower level shortens.
test: lint
	XLA_FLAGS=--xla_backend_optimization_level=1 $(BIN)/pytest --numprocesses=auto --maxprocesses=8 --dist=loadgroup

test-slow: $(VENV)/installed-dev
	$(BIN)/pytest -m slow -s

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# One row only: make bench ROWS=dqn-host
bench: $(VENV)/installed
	$(BIN)/python benchmarks/run.py $(ROWS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@
