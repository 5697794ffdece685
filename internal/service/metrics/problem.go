package metrics

// Cause is the part of the daemon that has a problem.
type Cause string

// The causes. docs/operating/service.md describes each.
const (
	CauseStall        Cause = "stall"
	CauseScan         Cause = "scan"
	CauseBudget       Cause = "budget"
	CauseRule         Cause = "rule"
	CauseStore        Cause = "store"
	CauseLoss         Cause = "loss"
	CauseKey          Cause = "key"
	CauseShip         Cause = "ship"
	CauseAlerts       Cause = "alerts"
	CauseWebhook      Cause = "webhook"
	CauseSocket       Cause = "socket"
	CauseCertificates Cause = "certificates"
	CauseReload       Cause = "reload"
)

// Causes lists them all.
func Causes() []Cause {
	return []Cause{
		CauseStall, CauseScan, CauseBudget, CauseRule, CauseStore, CauseLoss, CauseKey, CauseShip, CauseAlerts,
		CauseWebhook, CauseSocket, CauseCertificates, CauseReload,
	}
}

// Problem is one reason why the daemon is not well.
type Problem struct {
	Cause Cause
	Text  string
}
