.PHONY: test-vm

# The script reads VM_PKGS, VM_RUN and VM_TIMEOUT itself, so that the shell never parses a pattern.
test-vm: ## Run the tests that need a kernel of their own, in QEMU (ARCH=arm64, KERNEL=5.10; see docs/vm.md)
	GO=$(GO) test/vm/run.sh $(or $(ARCH),amd64) $(or $(KERNEL),6.1)
