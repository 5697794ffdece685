package collector

import "github.com/procwitness/procwitness/evidence"

// Leaks is the state of the leak budget.
type Leaks struct {
	Budget int                     `json:"budget"`
	Live   int                     `json:"live"`
	Leaked []evidence.LeakedHelper `json:"leaked"`
	// JournalDamaged is set when the journal could not be read. The slots were counted all the same.
	JournalDamaged bool `json:"journal_damaged"`
}

// Leaks counts the helpers of every collector that shares the runtime directory, and drops from the
// journal those that have gone.
func (c *Collector) Leaks() (Leaks, error) {
	state, err := c.budget.Reconcile()
	return Leaks{Budget: c.config.LeakBudget, Live: len(state.Live), Leaked: state.Leaked, JournalDamaged: state.JournalDamaged}, err
}
