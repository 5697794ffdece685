.PHONY: image test-image test-kubernetes

image: ## Build an OCI archive for amd64 and arm64, and its Helm chart, in dist/ (VERSION=1.2.3)
	GO=$(GO) packaging/image.sh

# The builder is a module of its own, which ./... does not reach.
test-integration: test-image
test-image:
	$(GO) -C packaging/oci vet ./...
	$(GO) -C packaging/oci test -count=1 ./...

test-kubernetes: ## Run the chart's pod under a real kubelet in QEMU, and compare it with the host (see docs/development/vm.md)
	test/integration/install.sh $(dir $(INTEGRATION_BIN)) node
	PATH="$(INTEGRATION_BIN):$$PATH" VM_PKGS=./test/vm/kubernetes GO=$(GO) test/vm/run.sh amd64 $(or $(KERNEL),6.1)
