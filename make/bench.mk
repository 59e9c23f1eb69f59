# Benchmarks, for Linux. ARGS passes flags (try ARGS=--help); PROFILE=DIR takes CPU profiles.
# Everyday traffic alone: make bench ARGS="--rows 'everyday.*'"

.PHONY: bench bench-quick bench-scale bench-tools bench-check

BENCH_BIN = $(CURDIR)/bin/bench
BENCH_FLAGS = --bin $(BENCH_BIN) $(if $(PROFILE),--profile $(abspath $(PROFILE))) $(ARGS)

bench: bench-tools ## Measure speed and accuracy beside the peers (15 minutes)
	$(BENCH_BIN)/speed $(BENCH_FLAGS)

bench-quick: bench-tools ## The same for the targets only (4 minutes)
	$(BENCH_BIN)/speed --quick $(BENCH_FLAGS)

bench-scale: bench-tools ## Measure one leader at size; ARGS=--help lists the forms
	$(BENCH_BIN)/scale $(BENCH_FLAGS)

bench-tools:
	CGO_ENABLED=0 go build -trimpath $(if $(PROFILE),-overlay bench/profile/overlay.json) -o $(BENCH_BIN)/ ./cmd/leader ./cmd/agent ./cmd/etcd
	cd bench && CGO_ENABLED=0 go build -trimpath -o $(BENCH_BIN)/ ./cmd/...

# Not part of lint or test: compiling the peers takes minutes.
bench-check: ## Lint and test the benchmarks' own code
	cd bench && $(GOLANGCI_LINT) run ./... && go test ./...
