GO ?= go
TOOLS := $(CURDIR)/.cache/tools
GOLANGCI_LINT_VERSION := v2.15.0
GOLANGCI_LINT := $(TOOLS)/golangci-lint-$(GOLANGCI_LINT_VERSION)/golangci-lint

.PHONY: build test lint vet clean

build: ## Build bin/procwitness, one static binary
	CGO_ENABLED=0 $(GO) build -trimpath -o bin/procwitness ./cmd/procwitness

# One package at a time: the tests stall real processes and watch real deadlines.
test: ## Run the tests, with the race detector
	$(GO) test -race -count=1 -p 1 -timeout 30m ./...

vet: ## Type-check every package and test, for both architectures
	$(GO) vet -tags integration,vm,bench ./...
	GOARCH=arm64 $(GO) vet ./...

lint: $(GOLANGCI_LINT) ## Run golangci-lint
	$(GOLANGCI_LINT) run ./...

$(GOLANGCI_LINT):
	GOBIN=$(@D) $(GO) install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(GOLANGCI_LINT_VERSION)

clean: ## Remove what was built
	rm -rf bin dist

include $(wildcard mk/*.mk)
