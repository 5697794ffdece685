INTEGRATION_BIN := $(CURDIR)/.cache/integration/bin
INTEGRATION ?= ./test/integration/...

.PHONY: integration-tools test-integration

integration-tools: ## Install the programs that the integration tests run into .cache/
	test/integration/install.sh $(dir $(INTEGRATION_BIN))

test-integration: integration-tools ## Test against real Prometheus, Alertmanager, S3, DuckDB, MCP clients and Kubernetes
	PATH="$(INTEGRATION_BIN):$$PATH" $(GO_TEST) -tags integration -p 1 -timeout 30m $(INTEGRATION)
