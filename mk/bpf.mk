# The eBPF objects are committed, so only a change to internal/kernel/bpf/c needs these targets. They need
# Debian's clang-14, llvm-14 and libbpf-dev: another compiler writes other bytes.
BPF_CLANG ?= clang-14
BPF_STRIP ?= llvm-strip-14
BPF2GO_VERSION := v0.22.0
BPF2GO := $(TOOLS)/bpf2go-$(BPF2GO_VERSION)/bpf2go

# $(call bpf_object,DIR,NAME,TYPES) compiles c/NAME.c, and writes the objects and those Go types to DIR.
bpf_object = $(BPF2GO) -cc $(BPF_CLANG) -strip $(BPF_STRIP) -target amd64,arm64 \
	-go-package bpf -output-dir $(1) -tags linux -no-global-types $(addprefix -type ,$(3)) \
	$(2) c/$(2).c -- -Wall -Werror -mcpu=v3 -idirafter /usr/include/$$($(BPF_CLANG) -print-multiarch)

# $(call bpf2go,DIR) does so for every program.
bpf2go = cd internal/kernel/bpf && \
	$(call bpf_object,$(1),tasks,record kernel_name want mark limit) && \
	$(call bpf_object,$(1),timers,answer) && \
	$(call bpf_object,$(1),calls,attempt tally watched text form shape object limit)

.PHONY: generate check-generated bpf-tools

generate: bpf-tools ## Compile the eBPF programs into internal/kernel/bpf
	$(call bpf2go,.)

check-generated: bpf-tools ## Fail if the committed eBPF objects differ from their source
	@fresh=$$(mktemp -d) && trap 'rm -r "$$fresh"' EXIT && $(call bpf2go,"$$fresh") && \
	for file in "$$fresh"/*; do \
		cmp "$$file" "$${file##*/}" || { echo "internal/kernel/bpf is out of date: run make generate" >&2; exit 1; }; \
	done

bpf-tools: $(BPF2GO)
	@command -v $(BPF_CLANG) >/dev/null && command -v $(BPF_STRIP) >/dev/null && test -e /usr/include/bpf/bpf_helpers.h || \
		{ echo "compiling the eBPF program needs: apt-get install clang-14 llvm-14 libbpf-dev" >&2; exit 1; }

$(BPF2GO):
	$(AS_BUILT) GOBIN=$(@D) $(GO) install github.com/cilium/ebpf/cmd/bpf2go@$(BPF2GO_VERSION)
