# Needs Rust, Python 3.11 or later, Go and Node. What else it takes is installed into the checkout.
#
#   make demo [FILE=document]   run a plan on a real model, with a Python agent and a Go agent
#   make test                   every linter and every test
#   make lint                   the linters alone, with the check that generated code is current
#   make generate               regenerate the clients from proto/
#   make bench, make chaos      measure a release build; run it under faults. Both take ARGS=…
#
# RIPIENO_BIN=path uses that server in place of building one.

PYTHON ?= python3
VENV := .local/venv
PY := $(VENV)/bin/python
CLIENTS := typescript go python
# The Go modules beside the SDK, which lints and tests itself.
GO_PROGRAMS = $(dir $(shell find benches examples tests -name go.mod))

ifdef RIPIENO_BIN
override RIPIENO_BIN := $(abspath $(RIPIENO_BIN))
debug-server release-server:
	@test -x "$(RIPIENO_BIN)" || { echo "RIPIENO_BIN is not a program: $(RIPIENO_BIN)"; exit 1; }
else
TARGET := $(abspath $(or $(CARGO_TARGET_DIR),target))
RIPIENO_BIN := $(TARGET)/debug/ripieno
bench chaos: RIPIENO_BIN := $(TARGET)/release/ripieno
debug-server:
	cargo build --locked
release-server:
	cargo build --locked --release
endif
export RIPIENO_BIN

.DEFAULT_GOAL := debug-server
# Each step already uses every core, and several share the one Python environment.
.NOTPARALLEL:
.PHONY: demo test lint generate bench chaos setup debug-server release-server demo-worker \
	lint-rust lint-python lint-clients lint-go drift test-rust test-clients test-go test-e2e

demo: debug-server demo-worker $(VENV)/.demo
	@exec $(PY) -m examples.demo $${FILE:+"$$FILE"}

demo-worker:
	go build -C examples/demo/splitter -o "$(CURDIR)/.local/bin/demo-splitter" .

test: lint test-rust test-clients test-go test-e2e

lint: lint-rust lint-python lint-clients lint-go drift

bench: release-server setup
	$(PY) -m benches $(ARGS)

chaos: release-server setup
	$(PY) -m tests.chaos $(ARGS)

# Setting up

each-client = @set -e; for client in $(CLIENTS); do $(MAKE) -C clients/$$client $(1); done
each-go-program = @set -e; for module in $(GO_PROGRAMS); do (cd $$module && $(1)); done

$(PY):
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Needs Python 3.11 or later: set PYTHON=…")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.demo: scripts/requirements.txt clients/python/pyproject.toml | $(PY)
	$(PY) -m pip install --quiet --requirement scripts/requirements.txt --editable clients/python
	@touch $@

$(VENV)/.test: tests/requirements.txt $(VENV)/.demo
	$(PY) -m pip install --quiet --requirement tests/requirements.txt
	@touch $@

setup: $(VENV)/.test
	$(call each-client,setup)

generate: setup
	$(call each-client,generate)

# Linters

lint-rust:
	cargo fmt --check
	cargo clippy --locked --all-targets -- --deny warnings

lint-python: setup
	$(PY) -m ruff check .
	$(PY) -m ruff format --check .
	$(PY) -m mypy

# These include buf lint, and mypy on the Python SDK.
lint-clients: setup
	$(call each-client,lint)

lint-go:
	@unformatted=$$(gofmt -l $(GO_PROGRAMS)) && test -z "$$unformatted" || { echo "run gofmt -w on: $$unformatted"; exit 1; }
	$(call each-go-program,go vet ./... && go mod tidy -diff)

# Compares with the files as they were, not with git, so that it also holds for work not yet committed.
generated-sums = find clients \( -name node_modules -o -name dist -o -name __pycache__ \) -prune \
	-o -type f \( -path '*/gen/*' -o -name '*_pb2*' \) -exec cksum {} + | sort -k 3

drift: setup
	@$(generated-sums) > .local/generated.sums && test -s .local/generated.sums
	$(call each-client,generate)
	@$(generated-sums) | diff .local/generated.sums - \
		|| { echo "The generated code was stale. It is regenerated now: commit it."; exit 1; }

# Tests

test-rust: $(VENV)/.test
	PYTHONPATH=tests $(PY) -m harness.postgres cargo test --locked

test-clients: debug-server setup
	$(call each-client,test)

test-go:
	$(call each-go-program,go test ./...)

# More processes than cores, as these tests mostly wait.
test-e2e: debug-server setup
	$(PY) -m pytest --numprocesses 3 --dist loadscope tests $(ARGS)
