# Hangs of real programs, each with its right answer: see test/incidents/README.md.
INCIDENT_JOBS ?= 1

.PHONY: incidents incident-tools

incidents: build ## Grade procwitness on hangs of real programs (root; INCIDENTS='waits --triage', INCIDENT_JOBS=3)
	test/incidents/run --jobs $(INCIDENT_JOBS) $(INCIDENTS)

incident-tools: ## Install the programs that the incidents run, from Debian, conda-forge and npm (root)
	test/incidents/run --install $(INCIDENTS)
