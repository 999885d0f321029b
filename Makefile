PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt

.PHONY: train test test-oldest lint bench bench-learning

train: .venv/core.stamp
	$(BIN)/rlctl train $(ARGS)

test: lint
	$(BIN)/pytest --numprocesses auto $(ARGS)

# The tests on the oldest Python and libraries that rlctl supports.
test-oldest:
	python3.11 -m venv .venv-oldest
	.venv-oldest/bin/pip install --quiet --constraint constraints-oldest.txt --editable ".[test]"
	.venv-oldest/bin/pytest --numprocesses auto $(ARGS)

lint: .venv/test.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: .venv/bench.stamp
	$(BIN)/python -m benchmarks.speed $(ARGS)

bench-learning: .venv/bench.stamp
	$(BIN)/python -m benchmarks.learning $(ARGS)

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/core.stamp: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable .
	touch $@

# From Python 3.14 on Box2D is built from source, and an isolated build would not find SWIG.
.venv/box2d.stamp: | $(BIN)/pip
	$(INSTALL) setuptools swig
	PATH="$(abspath $(BIN)):$$PATH" $(INSTALL) --no-build-isolation "gymnasium[box2d]"
	touch $@

.venv/test.stamp: pyproject.toml constraints.txt | .venv/box2d.stamp
	$(INSTALL) --editable ".[test]"
	touch $@

.venv/bench.stamp: pyproject.toml constraints.txt $(wildcard benchmarks/requirements*.txt) | .venv/box2d.stamp
	$(INSTALL) --editable ".[all]" --requirement benchmarks/requirements.txt
	$(INSTALL) --no-deps --requirement benchmarks/requirements-no-deps.txt
	touch $@
