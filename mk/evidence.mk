MCP_CLIENT := test/integration/mcp

.PHONY: portable

portable: ## Type-check the evidence package for macOS and Windows
	GOOS=darwin GOARCH=arm64 $(GO) vet ./evidence
	GOOS=windows GOARCH=amd64 $(GO) vet ./evidence

vet: portable

integration-tools: $(MCP_CLIENT)/node_modules/.package-lock.json

$(MCP_CLIENT)/node_modules/.package-lock.json: $(MCP_CLIENT)/package-lock.json
	cd $(MCP_CLIENT) && npm ci --ignore-scripts --no-audit --no-fund
