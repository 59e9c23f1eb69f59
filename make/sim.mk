.PHONY: accuracy soak replay

SEEDS ?= 100000

accuracy: ## Print the simulator's accuracy table, beside four baselines
	go run ./tools/sim accuracy

soak: ## Run the fault simulator over SEEDS seeds (100,000)
	go run ./tools/sim soak --seeds $(SEEDS)

replay: ## Run the fault trial of one SEED and tell what happens in it
	go run ./tools/sim replay $(SEED)
