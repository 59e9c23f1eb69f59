# Real processes on loopback. Pass flags as ARGS, such as ARGS=--help.

# The same settings as the build, so that nothing is compiled twice.
FLEET_RUN = CGO_ENABLED=0 go run -trimpath

.PHONY: demo accuracy-live chaos chaos-short

demo: build ## Watch three hosts hold one limit while the load moves and the leader dies
	@$(FLEET_RUN) ./tools/demo $(ARGS)

accuracy-live: build ## Measure accuracy with a real leader and eight real daemons
	@$(FLEET_RUN) ./tools/live $(ARGS)

chaos: build ## Break real processes under load, check the limit and time each failover
	@$(FLEET_RUN) ./tools/chaos $(ARGS)

chaos-short: build ## The main failures, without time limits
	@$(FLEET_RUN) ./tools/chaos --short $(ARGS)
