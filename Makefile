PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

.PHONY: setup models demo reference test test-slow

setup: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --constraint constraints.txt --editable '.[demo,dev]'
	touch $@

models: .venv/models

# The pretrained encoders that the tests use, into the Hugging Face cache.
.venv/models: | .venv/installed
	$(BIN)/python -m tests.download_models
	touch $@

demo: setup
	$(BIN)/python jobs/demo.py

reference: setup
	$(BIN)/python jobs/reference/generate.py

test: setup models
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python -m compileall -q tabray  # once, rather than in each of Ray's workers
	$(PYTEST) -m 'not slow'

test-slow: setup models
	$(PYTEST) -m slow
