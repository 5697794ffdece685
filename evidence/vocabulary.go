package evidence

// The closed sets of format 1, for the rules and the schema.

func statuses() []string {
	return words(StatusOK, StatusTimeout, StatusUnreapedHelper, StatusPermissionDenied, StatusNotFound, StatusIOError,
		StatusUnsupported, StatusTruncated, StatusIdentityRace, StatusProviderAmbiguous, StatusSelfError)
}

func terminations() []string { return words(Exhausted, Deadline, Interrupted, Limit, Failed) }

func claimTypes() []string { return words(Fact, Absence, Inference, Hypothesis) }

func claimStates() []string { return words(Open, Falsified) }

func activities() []string { return words(ActivityRan, ActivityExited) }

func words[S ~string](values ...S) []string {
	all := make([]string, len(values))
	for i, v := range values {
		all[i] = string(v)
	}
	return all
}
