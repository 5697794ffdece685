.PHONY: recordings

# With the system's own programs, so that no recording names a home folder.
recordings: ## Record the live scenes anew for the replay tests (root)
	PATH="/usr/bin:/usr/sbin:$$PATH" PROCWITNESS_RECORD=$(CURDIR)/testdata/recordings $(GO_TEST) -timeout 30m ./test/diagnosis
