.PHONY: test-vm test-hot-lock

# The script reads VM_PKGS, VM_RUN, VM_SKIP, VM_RECORD and VM_TIMEOUT itself, so that the shell never parses a pattern.
test-vm: ## Run the tests that need a kernel of their own, in QEMU (ARCH=arm64, KERNEL=5.10; see docs/development/vm.md)
	GO=$(GO) test/vm/run.sh $(or $(ARCH),amd64) $(or $(KERNEL),6.1)

test-hot-lock: ## Collect the waiters of busy kernel locks 200 times each (needs root)
	PROCWITNESS_HOT_RUNS=200 $(GO_TEST) -timeout 30m -v -run HotLock ./test/kernel
