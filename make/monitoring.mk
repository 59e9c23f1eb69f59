PROMTOOL ?= promtool

.PHONY: check-alerts

check-alerts: ## Check and unit-test the alert rules (needs promtool)
	$(PROMTOOL) check rules deploy/monitoring/alerts.yaml
	$(PROMTOOL) test rules deploy/monitoring/alerts_test.yaml
