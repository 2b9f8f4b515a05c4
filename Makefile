# Each target sets up what it needs in .venv, or in the folder that VENV names.
PYTHON ?= $(shell for name in python3 python3.13 python3.12 python3.11 python; do \
	$$name -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null \
	&& echo $$name && break; done)
VENV := .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check

.PHONY: demo test lint benchmark peers gpu

demo: $(VENV)/has-core
	$(BIN)/partita demo

test: $(VENV)/has-test
	$(BIN)/pytest -n 2 --dist worksteal

lint: $(VENV)/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: $(VENV)/has-core peers
	$(BIN)/python benchmarks/speed.py

peers: $(VENV)/has-peers

gpu: $(VENV)/has-test peers $(VENV)/has-triton
	PARTITA_DEVICE=cuda timeout 200 $(BIN)/pytest -v -n 4 tests/gpu; tested=$$?; \
	timeout 160 $(BIN)/python benchmarks/gpu.py && exit $$tested

$(BIN)/pip:
	$(if $(PYTHON),,$(error Partita needs Python 3.11 or later: set PYTHON to one))
	$(PYTHON) -m venv $(VENV)

$(VENV)/has-core: pyproject.toml | $(BIN)/pip
	$(INSTALL) -e .
	@touch $@

# rbms asks for Python 3.12, but needs only typing.override from it.
$(VENV)/has-peers: benchmarks/requirements | $(BIN)/pip
	$(INSTALL) -r $<
	$(INSTALL) --no-deps --ignore-requires-python rbms==0.6.0
	@touch $@

$(VENV)/has-%: pyproject.toml | $(BIN)/pip
	$(INSTALL) -e '.[$*]'
	@touch $@
