# The compiler and the linter are the TypeScript client's, which this is built on.
TOOLS := ../typescript/node_modules/.bin
INSTALLED := node_modules/.package-lock.json

.PHONY: setup generate lint test

setup: $(INSTALLED)
	@$(MAKE) --no-print-directory -C ../typescript setup

$(INSTALLED): package.json package-lock.json
	npm ci --ignore-scripts

generate: setup
	node build.js

lint: setup
	$(TOOLS)/tsc
	$(TOOLS)/eslint --max-warnings 0 .

# The pure code. The tests in a browser are in tests/dashboard.
test: setup
	node_modules/.bin/esbuild test/*.test.ts --bundle --platform=node --format=esm --outdir=dist --log-level=warning
	node --test dist/*.test.js
