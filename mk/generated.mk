# Programs made from seeds, each with one planted fault or none: see test/generated/README.md.
.PHONY: test-generated

test-generated: ## Grade collect on 2,000 generated programs (root; SEEDS=7,100-199, SEED_JOBS=12, HOLD=10m)
	SEEDS=$(or $(SEEDS),1-2000) $(GO_TEST) -timeout 2h -v -run '^TestGeneratedPrograms$$' ./test/generated
