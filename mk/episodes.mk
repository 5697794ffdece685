QUIET_SECONDS ?= 600

.PHONY: test-quiet

test-quiet: ## Check that QUIET_SECONDS of real, healthy load give the daemon no episode (root)
	QUIET_SECONDS=$(QUIET_SECONDS) $(GO_TEST) -tags bench -timeout 1h -v -run '^TestHealthyLoadGivesNoEpisode$$' ./test/daemon
