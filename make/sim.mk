.PHONY: accuracy soak replay

SEEDS ?= 100000

accuracy: ## Print the simulator's accuracy table, beside four baselines
	go run ./internal/cmd/sim accuracy

soak: ## Run the fault simulator over SEEDS seeds (100,000)
	go run ./internal/cmd/sim soak --seeds $(SEEDS)

replay: ## Run the fault trial of one SEED and tell what happens in it
	go run ./internal/cmd/sim replay $(SEED)
