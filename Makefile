# Everything here needs only Go. Topics add their targets in make/*.mk.

VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null)
LDFLAGS = -X github.com/ration-limiter/ration/internal/base/version.stamp=$(VERSION)

GOLANGCI_LINT ?= go run github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0
BUF ?= go run github.com/bufbuild/buf/cmd/buf@v1.75.0

.DEFAULT_GOAL := build
.PHONY: build test lint proto clean help

build: ## Build leader, agent, rationctl and etcd into bin/
	CGO_ENABLED=0 go build -trimpath -ldflags '$(LDFLAGS)' -o bin/ ./cmd/...

test: ## Run every test with the race detector
	go test -race ./...

lint: ## Run the linters
	$(GOLANGCI_LINT) run ./...

proto: ## Regenerate the code in proto/
	$(BUF) generate

clean: ## Remove what the other targets built
	rm -rf bin dist

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z][a-z0-9-]*:.*## / { printf "%-14s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

include $(wildcard make/*.mk)
