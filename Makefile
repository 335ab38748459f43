# Each target first installs what it needs: Python packages into .venv, programs with scripts/need.

BIN := .venv/bin
export PATH := $(CURDIR)/$(BIN):$(PATH)

# Tests mostly wait, so more of them run at once than there are cores.
JOBS = 6
SEEDS = 1-20
# Shells keep a clock in a variable of this name, so it neither comes from one nor goes to one.
SECONDS = 60
unexport SECONDS

.PHONY: help demo test lint validate chaos bench

help:
	@awk -F ':.*## ' '/^[a-z]+:.*## / { printf "make %-9s %s\n", $$1, $$2 }' Makefile

demo: .venv/installed ## Run the whole pipeline against an emulated Graph.
	@scripts/need redis-server
	$(BIN)/graph-exporter demo $(ARGS)

test: .venv/installed-test ## Run the tests. ARGS go to pytest.
	@scripts/need redis-server faketime cc
	$(BIN)/pytest -n $(JOBS) --dist worksteal $(ARGS)

lint: .venv/installed-lint ## Check style, types and the layers' imports.
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

validate: .venv/installed-test .venv/installed-validate ## Check the Docker, Kubernetes and Prometheus files.
	@scripts/need redis-server kubectl promtool
	$(BIN)/hadolint docker/Dockerfile
	$(BIN)/check-jsonschema --builtin-schema vendor.compose-spec docker/compose.yaml
	promtool check rules config/prometheus/alerts.yaml
	promtool test rules config/prometheus/alerts.test.yaml
	$(BIN)/pytest -m validate

chaos: .venv/installed-test ## Break things at random, for SECONDS with each of SEEDS.
	@scripts/need redis-server faketime cc
	$(BIN)/python -m tests.chaos --seeds $(SEEDS) --seconds $(SECONDS) --jobs 2

bench: .venv/installed-bench ## Measure against other ways to export. ARGS choose what.
	@scripts/need redis-server
	$(BIN)/python -m benchmarks $(ARGS)

$(BIN)/pip:
	@scripts/create-venv $(PYTHON)

.venv/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	@touch $@

.venv/installed-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[$*]'
	@touch $@
