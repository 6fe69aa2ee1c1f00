# Each target sets up what it needs in .venv. TORCH names the build of torch that goes there.
PYTHON ?= python3
TORCH ?= torch==2.13.0
VENV ?= .venv
BIN := $(VENV)/bin
# For `make bench`: .npz collections to run on, and the suites to run (default: all).
DATA ?=
SUITES ?=

.PHONY: demo test lint docs pictures bench clean

demo: $(VENV)/.demo
	$(BIN)/python examples/demo.py

test: $(VENV)/.test
	$(BIN)/python -m pytest -n 2

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# The site goes to build/site. A broken link fails the build.
docs: $(VENV)/.docs
	$(BIN)/mkdocs build

pictures: $(VENV)/.bench
	$(BIN)/python -m docs.tools.pictures

bench: $(VENV)/.bench
	$(BIN)/python -m benchmarks --data $(DATA) --suites $(SUITES)

clean:
	rm -rf $(VENV) .envs build dist *.egg-info

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.%: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install --quiet "$(TORCH)" --editable ".[$*]"
	touch $@
