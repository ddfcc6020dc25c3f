PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready
INSTALL ?= $(BIN)/python -m pip install --quiet --no-compile
# pytest's arguments, as in: make test-oldest ARGS="tests/test_export.py -x"
ARGS ?= --numprocesses=2 --dist=worksteal -m "not slow"

# The install compiles no module, so Python must be free to cache those that it uses.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo test test-all test-oldest test-newest lint docs

install: $(READY)

demo: $(READY)
	$(BIN)/jaxrat train --method=hardkuma --task=toy

test: $(READY)
	$(BIN)/python -m pytest $(ARGS)

test-all: $(READY)
	$(BIN)/python -m pytest --numprocesses=2 --dist=worksteal

# The two ends of what setup.cfg allows, each in an environment of its own.
test-oldest: RESOLUTION = lowest-direct
test-newest: RESOLUTION = highest
test-oldest test-newest: test-%: $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(PYTHON) build/$*
	$(BIN)/uv pip install --quiet --python build/$* --resolution $(RESOLUTION) --editable ".[dev]"
	build/$*/bin/python -m pytest $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: $(READY)
	$(BIN)/python -m experiments.flags_page
	$(BIN)/python -m experiments.api_page
	$(BIN)/mkdocs build --strict

$(READY): setup.cfg constraints.txt | $(BIN)/pip
	@echo "Installing jaxrat and its dependencies. This can take a minute or two."
	$(INSTALL) --constraint constraints.txt --editable ".[dev]"
	@touch $@

$(BIN)/uv: | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --constraint constraints.txt uv

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "jaxrat needs Python 3.11 or later. Try: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)
