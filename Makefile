# Needs Rust, Python 3.11 or later, Go and Node. What else it takes is installed into the checkout.
#
#   make demo                   answer questions from documents on a real model. Takes FILE=path QUESTIONS="…? …?"
#   make wheel                  the SDK and a release build of the server, as two wheels in dist/
#   make test                   every linter and every test
#   make test-slow              the tests with other agent frameworks, of `cargo install`, and those that wait a minute
#   make lint                   the linters alone, with the check that generated code is current
#   make generate               regenerate the clients from proto/
#   make bench, make chaos      measure a release build; run it under faults. Both take ARGS=…
#
# RIPIENO_BIN=path uses that server in place of building one.

PYTHON ?= python3
VENV := .local/venv
PY := $(VENV)/bin/python
CLIENTS := typescript go python dashboard
# The Go modules beside the SDK, which lints and tests itself. Only `make bench` fetches and builds River.
GO_PROGRAMS = $(dir $(shell find benches examples tests -name go.mod -not -path 'benches/river/*'))

ifdef RIPIENO_BIN
override RIPIENO_BIN := $(abspath $(RIPIENO_BIN))
debug-server release-server test-server:
	@test -x "$(RIPIENO_BIN)" || { echo "RIPIENO_BIN is not a program: $(RIPIENO_BIN)"; exit 1; }
else
TARGET := $(abspath $(or $(CARGO_TARGET_DIR),target))
RIPIENO_BIN := $(TARGET)/debug/ripieno
bench chaos wheel: RIPIENO_BIN := $(TARGET)/release/ripieno
debug-server:
	cargo build --locked
# Only `bench` needs the floor. The features are the same for all, as a change in them would build the server again.
release-server:
	cargo build --locked --release --all-features $(if $(filter bench,$(MAKECMDGOALS)),,--bin ripieno)
test-server: lint-rust
# The inner make would take it for a server that the user has named, and not wait for the build.
unexported := env -u RIPIENO_BIN
endif
export RIPIENO_BIN

.DEFAULT_GOAL := debug-server
LINTS := lint-rust lint-format lint-python lint-clients lint-go lint-workflows drift
TESTS := test-e2e test-rust $(CLIENTS:%=test-%-client) test-go
.PHONY: demo wheel test test-slow lint generate bench chaos setup debug-server release-server test-server demo-worker \
	programs model test-worker $(LINTS) $(TESTS)

demo: debug-server demo-worker $(VENV)/.demo
	@exec $(PY) -u -m examples.demo --questions="$$QUESTIONS" $${FILE:+"$$FILE"}

demo-worker:
	go build -C examples/demo/checker -o "$(CURDIR)/.local/bin/demo-checker" .

wheel: release-server $(VENV)/.wheel
	$(PY) -m scripts.wheels "$(RIPIENO_BIN)" $(ARGS)

test:
	@$(unexported) scripts/parts all $(MAKE) $(LINTS) $(TESTS)

lint:
	@$(unexported) scripts/parts all $(MAKE) $(LINTS)

# Under those two, parts run side by side: each has a log of its own, and the linters take only the CPU
# that the rest leaves. A part that is made by its name, as in `make test-e2e`, runs plainly.
ifdef PART_LOGS
part = @scripts/parts one $@
spare = $(part) nice -n 19
# These read the generated code, which `drift` writes again.
lint-python test-worker $(filter-out test-rust,$(TESTS)): | drift
# Go's cache spares a command only the work that another has finished.
lint-clients test-go: | test-worker
lint-go: | lint-clients
endif

bench: release-server setup
	$(PY) -m benches $(ARGS)

chaos: release-server setup
	$(PY) -m tests.chaos $(ARGS)

# Setting up

each-client = sh -ec 'for client in $(CLIENTS); do $(MAKE) -C clients/$$client $(1); done'
each-go-program = sh -ec 'for module in $(GO_PROGRAMS); do (cd $$module && $(1)); done'

$(PY):
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Needs Python 3.11 or later: set PYTHON=…")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.demo: scripts/requirements.txt clients/python/pyproject.toml | $(PY)
	$(PY) -m pip install --quiet --requirement scripts/requirements.txt --editable clients/python
	@touch $@

$(VENV)/.wheel: scripts/wheels/requirements.txt | $(PY)
	$(PY) -m pip install --quiet --requirement $<
	@touch $@

$(VENV)/.test: tests/requirements.txt scripts/wheels/requirements.txt $(VENV)/.demo
	$(PY) -m pip install --quiet --requirement tests/requirements.txt
	@touch $@

setup: $(VENV)/.test
	$(part) $(call each-client,setup)

# The tests would fetch and build these three themselves, but here it happens while Rust compiles.
# INSTALL_PACKAGES is a command that installs the system's own programs first.
programs: $(VENV)/.test
	$(part) sh -ec '$(or $(INSTALL_PACKAGES),:); PYTHONPATH=tests $(PY) -m harness.tools'

model: $(VENV)/.test
	$(part) $(PY) -m scripts.local_model --size 135M --install

test-worker: setup
	$(part) go build -C tests/harness/agents/go -buildvcs=false -o "$(CURDIR)/.local/bin/test-worker" .

generate: setup
	$(call each-client,generate)

# Linters

# Clippy's driver is rustc with more lints. So one build gives the lints, the server that is tested and the
# unit tests, where `cargo clippy` would go through every dependency again.
LINTING_CARGO := env RUSTC_WORKSPACE_WRAPPER=clippy-driver CLIPPY_ARGS=-Dwarnings cargo

lint-rust:
	$(part) $(LINTING_CARGO) build --locked --all-targets --all-features

lint-format:
	$(spare) cargo fmt --check

lint-python: setup
	$(spare) sh -ec '$(PY) -m ruff check .; $(PY) -m ruff format --check .; $(PY) -m mypy'

# These include buf lint, and mypy on the Python SDK.
lint-clients: setup
	$(spare) $(call each-client,lint)

lint-go:
	$(spare) $(call each-go-program,gofmt -d . && go vet ./... && go mod tidy -diff)

lint-workflows: $(VENV)/.test
	$(spare) $(PY) -m scripts.lint_workflows

drift: setup
	$(part) scripts/drift $(call each-client,generate)

# Tests

test-rust: lint-rust programs
	$(part) env PYTHONPATH=tests $(PY) -m harness.postgres $(LINTING_CARGO) test --locked --all-features

$(CLIENTS:%=test-%-client): test-%-client: test-server setup
	$(part) $(MAKE) -C clients/$* test

test-go:
	$(spare) $(call each-go-program,go test ./...)

# More processes than cores, as these tests mostly wait. tests/conftest.py puts the longest files first.
# Hundreds of processes import the SDK, and under PYTHONDONTWRITEBYTECODE each would compile it.
test-e2e: test-server setup programs model test-worker
	@$(PY) -m compileall -q clients/python/src
	$(part) $(PY) -m pytest --numprocesses 4 --dist loadscope --no-loadscope-reorder -m "not slow" tests $(ARGS)

test-slow: debug-server setup model
	$(PY) -m pytest -m slow tests $(ARGS)
