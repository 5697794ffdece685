package diagnose

// Thousands of waits can each lead to thousands of others, and a collection must still end by its deadline. So a verdict
// may compare only so many. This is counted and not timed, so that a recording gives the same verdict anywhere.
const (
	maxComparisons = 250_000
	// leastComparisons are left for each wait of the seed, so that a plain deadlock among them is still found.
	leastComparisons = 256
)

// afford reports whether so many more waits may be compared. If not, the waits under way have no finding.
func (j *judge) afford(comparisons int) bool {
	if len(j.path) > 0 {
		j.comparisonsLeft -= comparisons
	}
	return !j.gaveUp()
}

func (j *judge) gaveUp() bool { return len(j.path) > 0 && j.comparisonsLeft < 0 }
