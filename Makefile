GO ?= go
GOLANGCI_LINT ?= golangci-lint
PREFIX ?= /usr/local
VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)

export CGO_ENABLED = 0

BUILD = $(GO) build -trimpath -ldflags '-s -w -X harnessgateway/internal/version.Version=$(VERSION)'
BOARD = ./cmd/harness-gateway ./cmd/firmware-sim
EXAMPLE_AGENTS = $(dir $(wildcard examples/*/agents/*/main.go))
# Only these are built for the system tests and the benchmarks; linking the others would take minutes.
having = $(sort $(dir $(shell grep -rl --include '*_test.go' '^func $(1)' .)))

.PHONY: build cross install demo test test-system lint bench clean

build:
	$(BUILD) -o bin/ ./cmd/...
	for agent in $(EXAMPLE_AGENTS); do $(BUILD) -o $$agent ./$$agent || exit 1; done

cross:
	GOOS=linux GOARCH=arm64 $(BUILD) -o dist/linux-arm64/ $(BOARD)
	GOOS=linux GOARCH=arm GOARM=7 $(BUILD) -o dist/linux-armv7/ $(BOARD)

install: build
	install -d $(DESTDIR)$(PREFIX)/bin
	install bin/* $(DESTDIR)$(PREFIX)/bin

demo:
	@$(GO) run ./internal/demo

test:
	$(GO) test -timeout 15m ./...

test-system:
	$(GO) test -tags system -run '^TestSystem' -count 1 -timeout 20m $(call having,TestSystem)

lint:
	$(GO) vet -tags system ./...
	$(GOLANGCI_LINT) run

bench:
	$(GO) test -tags system -run '^$$' -bench . -p 1 -timeout 30m $(call having,Benchmark)

clean:
	rm -rf bin dist
