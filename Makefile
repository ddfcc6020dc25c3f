PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready

# pip is told not to compile every module, so Python must be free to cache those that it uses.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo test test-all lint docs

install: $(READY)

demo: $(READY)
	$(BIN)/python -m launch.train --method=hardkuma --task=toy

test: $(READY)
	$(BIN)/python -m pytest --numprocesses=2 --dist=worksteal -m "not slow"

test-all: $(READY)
	$(BIN)/python -m pytest --numprocesses=2 --dist=worksteal

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: $(READY)
	$(BIN)/python -m experiments.flags_page
	$(BIN)/python -m experiments.api_page
	$(BIN)/mkdocs build --strict

$(READY): setup.cfg constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "jaxrat needs Python 3.11 or later. Try: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)
	@echo "Installing jaxrat and its dependencies. This takes a minute or two."
	$(BIN)/python -m pip install --quiet --no-compile --constraint constraints.txt --editable ".[dev]"
	@touch $@
