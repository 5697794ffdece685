# The readers of language runtimes, on every version that conda-forge serves and against the oracles.
RUNTIMES_DIR ?= $(CURDIR)/.cache/runtimes

# Each is installed as NAME-VERSION, from the package that package_NAME names.
RUNTIMES += $(addprefix python-,3.8 3.9 3.10 3.11 3.12 3.13 3.14)
package_python = python
RUNTIMES += $(addprefix ruby-,3.1 3.2 3.3 3.4)
package_ruby = ruby
RUNTIMES += $(addprefix go-,1.18 1.19 1.20 1.21 1.22 1.23 1.24 1.25)
package_go = go-nocgo
RUNTIMES += $(addprefix postgresql-,12 13 14 16 17 18)
package_postgresql = postgresql

runtime_name = $(firstword $(subst -, ,$1))
$(RUNTIMES_DIR)/oracles:
	micromamba create -q -y -p $@ -c conda-forge py-spy rbspy
$(RUNTIMES_DIR)/%:
	micromamba create -q -y -p $@ -c conda-forge $(package_$(call runtime_name,$*))=$(lastword $(subst -, ,$*))

.PHONY: test-runtimes
test-runtimes: $(addprefix $(RUNTIMES_DIR)/,$(RUNTIMES) oracles) ## Read every version of each runtime (root, micromamba)
	PROCWITNESS_RUNTIMES=$(RUNTIMES_DIR) $(GO) test -count=1 -timeout 60m -run '$(RUN)' ./test/runtimes
