PYTHON ?= python3
BENCH ?= greedy heads sweep remedies toy scan detectors proxy window scale
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt

.DEFAULT_GOAL := help
.PHONY: help report test lab lint bench figures

help: ## list these targets
	@awk -F ':.*## ' '/^[a-z]+:.*## / {printf "make %-8s %s\n", $$1, $$2}' Makefile

report: .venv/installed ## run the quick profile and print the report's path (more flags: ARGS="...")
	@$(BIN)/repetition-lab run --out runs/quick $(ARGS)

test: .venv/installed-dev ## run the tests
	@$(BIN)/python tests/browser.py
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder $(ARGS)

lab: .venv/installed-lab ## open the notebooks in JupyterLab
	$(BIN)/jupyter lab notebooks $(ARGS)

lint: .venv/installed-dev ## check style and types
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/installed-bench ## time the fast paths against their peers (ARGS="--corpus FILE"; just one: BENCH=heads)
	@for name in $(BENCH); do $(BIN)/python benchmarks/$$name.py $(ARGS) || exit; done

figures: .venv/installed-figures ## redraw the pictures in figures/ from their tables (needs Chromium)
	$(BIN)/python scripts/redraw.py $(ARGS)

.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed. Name one with PYTHON=python3.11.")'
	@echo "Setting up .venv; this takes a few minutes the first time."
	@$(PYTHON) -m venv .venv
	@$(INSTALL) --editable .
	@touch $@

.venv/installed-%: .venv/installed
	@$(INSTALL) --editable '.[$*]'
	@touch $@
