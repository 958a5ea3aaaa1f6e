RIPIENO_BIN ?= $(abspath ../../target/debug/ripieno)
export RIPIENO_BIN

BIN := node_modules/.bin
INSTALLED := node_modules/.package-lock.json

.PHONY: setup generate build lint test

setup: $(INSTALLED)

$(INSTALLED): package.json package-lock.json
	npm ci --ignore-scripts

generate: setup
	$(BIN)/buf generate

build: setup
	$(BIN)/tsc

lint: setup
	$(BIN)/buf lint ../..
	$(BIN)/buf breaking ../.. --against ../../tests/surface/api.binpb
	$(BIN)/tsc --noEmit
	$(BIN)/eslint --max-warnings 0 .

test: build
	node --test dist/test/
