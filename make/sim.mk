.PHONY: ablate scenarios accuracy everyday everyday-chart small-limits soak replay trace

ONLY ?= scenarios
CHART ?= docs/img/everyday.svg
FROM ?= 0
SEEDS ?= 100000

scenarios: ## Play the protocol's scenarios; REWRITE=1 renews their output
	go test ./internal/sim -run Scenarios -scenarios testdata/$(ONLY) $(if $(REWRITE),-rewrite)

accuracy: ## Print the simulator's everyday table, then its accuracy table beside four baselines
	go run ./tools/sim accuracy $(ARGS)

everyday: ## Print only the everyday table; ARGS="--trace FILE" adds a request log
	go run ./tools/sim everyday $(ARGS)

everyday-chart: ## Draw the local share against the number of hosts, into CHART
	go run ./tools/sim chart --out $(CHART) $(ARGS)

small-limits: ## Print the worst accuracy under short overloads of small limits
	go run ./tools/sim small-limits $(ARGS)

soak: ## Run the fault simulator over SEEDS seeds (100,000), beginning at FROM (0)
	go run ./tools/sim soak --from $(FROM) --seeds $(SEEDS) $(ARGS)

replay: ## Run the fault trial of one SEED and tell what happens in it
	go run ./tools/sim replay $(SEED)

trace: ## The same, with every message
	go test ./internal/sim -run TestTrace -v -trace-seed $(SEED)

ablate: ## Take out each piece of tuning in turn, and name the check that then fails
	go run ./tools/ablate $(ARGS)
