NFPM_VERSION := v2.48.0
NFPM := $(TOOLS)/nfpm-$(NFPM_VERSION)/nfpm

.PHONY: package soak

package: $(NFPM) ## Build a .deb, an .rpm and a tarball in dist/ (ARCH=arm64, VERSION=1.2.3)
	GO=$(GO) packaging/build.sh $(NFPM) $(or $(ARCH),$(shell $(GO) env GOARCH))

$(NFPM):
	$(AS_BUILT) GOBIN=$(@D) $(GO) install github.com/goreleaser/nfpm/v2/cmd/nfpm@$(NFPM_VERSION)

soak: ## Run 10,000 mixed collections through the daemon, and check that it stays flat (root)
	$(GO_TEST) -tags bench -timeout 2h -v -run '^TestSoak$$' ./test/daemon
