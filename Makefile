PYTHON ?= python3
NEWEST_PYTHON ?= $(PYTHON)
VENV ?= .venv
BIN := $(VENV)/bin
PYTEST := $(BIN)/python -m pytest --dist loadfile
INSTALL := $(BIN)/python -m pip install --quiet $(if $(PINS),--constraint $(PINS))

# Kills, clusters, S3, shards, lakes, volumes, targets, explain, wrap, the kinds of DATA, validation, the links, the gates, privacy, stored formats and the manual's examples
SLOW := tests/compute tests/s3 tests/nightly/test_kills.py tests/pipeline/test_resume.py tests/pipeline/test_invariance.py \
	$(addprefix tests/linking/,test_columns.py test_known.py test_patients.py) \
	$(addprefix tests/nightly/,test_gates.py test_lakes.py test_unfamiliar_nights.py) tests/pipeline/test_passed_on.py \
	$(addprefix tests/inputs/archives/,test_cases.py test_shards.py test_volumes.py) tests/pipeline/test_targets.py \
	tests/inputs/test_source.py $(addprefix tests/pipeline/,test_decisions.py test_explain.py test_validate.py test_wrap.py) \
	$(filter-out %/test_install.py,$(wildcard tests/release/test_*.py))

.PHONY: demo test test-slow test-release test-rest test-oldest test-newest lint docs bench

demo: $(VENV)/.has-distclass
	$(BIN)/distclass demo

test: $(VENV)/.has-test
	$(PYTEST) --numprocesses auto --maxprocesses 4 -m "not slow"

# Many of these wait for a fault or a server, so a third process pays even on two cores.
test-slow: $(VENV)/.has-test
	$(PYTEST) --numprocesses 3 -m slow $(SLOW)

test-release: test-rest test-oldest test-newest

# The other slow tests, among them those of Weka, torch, the browser, deployments and installs.
test-rest: $(VENV)/.has-test $(VENV)/.has-oracle
	$(PYTEST) --numprocesses 3 -m slow $(addprefix --ignore=,$(SLOW))

# The quick tests, with each dependency at its lower bound.
test-oldest:
	mkdir -p $(VENV)-oldest
	$(PYTHON) .ci/oldest.py > $(VENV)-oldest/pins.txt
	$(MAKE) test VENV=$(VENV)-oldest PINS=$(VENV)-oldest/pins.txt

# A fresh environment gets the newest releases that its Python can have, zarr's among them.
test-newest:
	rm -rf $(VENV)-newest
	$(MAKE) test VENV=$(VENV)-newest PYTHON=$(NEWEST_PYTHON)

lint: $(VENV)/.has-test $(VENV)/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.has-distclass
	$(BIN)/python docs/generate.py

# OpenVINO is a peer. Its dependencies would bring a telemetry package.
bench: $(VENV)/.has-bench
	$(INSTALL) --no-deps openvino
	$(BIN)/python -m benchmarks.results $(SECTIONS)

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "distclass needs Python 3.11 or newer: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet "pip>=25.1"

$(VENV)/.has-distclass: pyproject.toml | $(BIN)/python
	$(INSTALL) --editable .
	@touch $@

$(VENV)/.has-%: $(VENV)/.has-distclass
	$(INSTALL) --editable ".[delta,dicom,excel,network,s3]" --group $*
	@touch $@
