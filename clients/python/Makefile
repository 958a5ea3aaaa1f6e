ROOT := $(abspath ../..)
VENV := $(ROOT)/.local/venv
GENERATOR := $(ROOT)/.local/python-generate
OLDEST := $(ROOT)/.local/python-oldest
# The old generator and the oldest dependencies have wheels up to Python 3.12.
OLD_PYTHON ?= $(shell for p in python3.10 python3.11 python3.12 python3; do \
	$$p -c '' 2>/dev/null && echo $$p && break; done)

.PHONY: setup generate lint test

setup: $(VENV)/.ripieno-sdk

$(VENV)/.ripieno-sdk: pyproject.toml requirements-dev.txt
	test -x $(VENV)/bin/python || python3 -m venv $(VENV)
	$(VENV)/bin/pip install -q -r requirements-dev.txt -e .
	touch $@

$(GENERATOR)/.installed: requirements-generate.txt
$(OLDEST)/.installed: requirements-oldest.txt
$(GENERATOR)/.installed $(OLDEST)/.installed:
	$(OLD_PYTHON) -m venv --clear $(@D)
	$(@D)/bin/pip install -q -r $<
	touch $@

generate: $(GENERATOR)/.installed
	rm -f src/ripieno/v1/*_pb2*
	PATH="$(GENERATOR)/bin:$$PATH" $(GENERATOR)/bin/python -m grpc_tools.protoc -I $(ROOT)/proto \
		--python_out=src --grpc_python_out=src --mypy_out=quiet:src --mypy_grpc_out=quiet:src \
		$(ROOT)/proto/ripieno/v1/*.proto

lint: setup
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy --config-file pyproject.toml --cache-dir $(ROOT)/.local/mypy-sdk

test: setup $(OLDEST)/.installed
	$(VENV)/bin/pytest -q
	PYTHONPATH=src $(OLDEST)/bin/pytest -q
