PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
SYSTEM_PACKAGES := docker-registry apache2-utils
AS_ROOT := $(if $(filter 0,$(shell id -u)),,sudo)

.DEFAULT_GOAL := help
.PHONY: help demo test test-system lint generate bench

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "  make %-12s %s\n", $$1, $$2}' $(MAKEFILE_LIST)

demo: $(INSTALLED) ## Show a deploy, a hand edit, the alert and the heal on an embedded control plane
	$(BIN)/reconciler demo

test: $(INSTALLED) ## Run the tests that need no root, against a real API server
	$(BIN)/pytest -n 2 --ignore=tests/system

test-system: $(INSTALLED) ## Run the tests that need root or system packages
	@command -v docker-registry > /dev/null && command -v htpasswd > /dev/null || { \
		$(AS_ROOT) apt-get update -qq && \
		$(AS_ROOT) env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends $(SYSTEM_PACKAGES); }
	$(BIN)/pytest tests/system

lint: $(INSTALLED) ## Check style, format, types and the layering of imports
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

generate: $(INSTALLED) ## Rewrite the files that are generated: the reference, the schema and the dashboards
	$(BIN)/python -m reconciler.api.reference
	$(BIN)/python -m monitoring

bench: $(INSTALLED) ## Measure speed and memory against kubectl, in about half an hour
	$(BIN)/python -m benchmarks $(ARGS)

$(INSTALLED): pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2> /dev/null || { \
		echo "This needs Python 3.11 or newer, and $(PYTHON) is not. Name one: make PYTHON=python3.12" >&2; exit 1; }
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[dev]'
	@touch $@
