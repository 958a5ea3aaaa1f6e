RIPIENO_BIN ?= $(abspath ../../target/debug/ripieno)
export RIPIENO_BIN

# The race detector needs a C compiler. Without one, Go turns cgo off.
RACE = $(if $(filter 1,$(shell go env CGO_ENABLED)),-race)

.PHONY: setup generate lint test

setup:
	go mod download

generate: export GOBIN := $(abspath ../../.local/bin)
generate:
	$(MAKE) -C ../typescript setup
	go install google.golang.org/protobuf/cmd/protoc-gen-go
	go install google.golang.org/grpc/cmd/protoc-gen-go-grpc@v1.6.2
	../typescript/node_modules/.bin/buf generate

lint:
	@unformatted=$$(gofmt -l .) && test -z "$$unformatted" || { echo "run gofmt -w on: $$unformatted"; exit 1; }
	go vet ./...
	go mod tidy -diff

# The tests mostly wait, so more run at once than there are cores. -count=1 because Go's test cache
# does not know that the server has changed.
test:
	go test $(RACE) -count=1 -parallel 4 -timeout 5m ./...
