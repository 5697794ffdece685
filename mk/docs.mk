.PHONY: docs

docs: ## Write the reference of commands, config keys and metrics from the code
	$(GO_TEST) -run '^TestTheReference' ./cmd/procwitness -update
