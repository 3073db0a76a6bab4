PYTHON ?= python3
BIN = .venv/bin
# Installs into the environment $(1).
INSTALL_INTO = $(BIN)/python -m pip --python $(1)/bin/python install --quiet --disable-pip-version-check
INSTALL = $(call INSTALL_INTO,.venv) -c constraints.txt
# Fast tests of the core, a server and a journal, which need no system program.
QUICK_TESTS = tests/maths tests/pipeline tests/bundle/test_store.py tests/http/test_routes.py \
	tests/journal/test_reviews.py tests/docs/test_links.py

.PHONY: run tour quick test environments lint hooks install docs reference surface demos protos

# Serving needs no torch, so this installs little. Options go in the environment: DEMUR_PORT=9000.
run: .venv/serving
	$(BIN)/demur demo

tour: .venv/serving
	$(BIN)/demur tour

quick: .venv/developing
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	PYTHONDONTWRITEBYTECODE= $(BIN)/python -m pytest -q -n 2 --dist loadfile -k "not postgres" $(QUICK_TESTS)

# The tests start hundreds of processes, which must not each compile the same modules.
test: environments
	PYTHONDONTWRITEBYTECODE= $(BIN)/python -m pytest -n auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder $(ARGS)

environments: .venv/developing .venv/clients/ready .venv/floors/ready

lint: .venv/developing
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-logo --no-cache
	$(BIN)/mypy

hooks: .venv/developing
	$(BIN)/pre-commit install

# Adds torch and transformers, for `demur export`, and what reports need.
install: .venv/exporting

docs: .venv/developing
	$(BIN)/mkdocs build --strict

# Writes the manual's pages on the commands and the Python API, from the code.
reference: .venv/developing
	$(BIN)/python docs/hooks/reference.py

demos: .venv/developing
	rm -rf models/market models/clinic
	$(BIN)/python examples/market.py models
	$(BIN)/python examples/clinic.py models

protos: .venv/developing
	cd service/demur/transports/grpc && $(CURDIR)/$(BIN)/python -m grpc_tools.protoc -I. -oinference.binpb inference.proto

# Records the documented surface again, after a change to it on purpose.
surface: .venv/developing
	RECORD_SURFACE=1 $(BIN)/python -m pytest -q tests/release -k snapshot

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Demur needs Python 3.11 or later. Try: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/serving: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing Demur into .venv"
	$(INSTALL) -e .
	@touch $@

.venv/exporting: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) -e '.[export,hugging-face,report]'
	@touch $@ .venv/serving

.venv/developing: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) -e '.[dev]'
	@# It asks for torchvision, which it never uses, and which fits only some builds of torch.
	$(INSTALL) --no-deps torchensemble
	@touch $@ .venv/exporting .venv/serving

# These clients pin older libraries than the tests use.
.venv/clients/ready: | $(BIN)/python
	$(BIN)/python -m venv --without-pip .venv/clients
	$(call INSTALL_INTO,.venv/clients) 'tritonclient[http,grpc]==2.75.0' kserve==0.21.0
	@touch $@

# Demur on the lowest versions that pyproject.toml allows.
.venv/floors/ready: pyproject.toml tests/deploy/floors.py | $(BIN)/python
	$(BIN)/python -m venv --clear --without-pip .venv/floors
	$(BIN)/python tests/deploy/floors.py >.venv/floors/pins.txt
	$(call INSTALL_INTO,.venv/floors) --no-compile -r .venv/floors/pins.txt -e .
	@touch $@
