package report

import (
	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/observe"
)

// acrossHosts returns the waits of a chain that was followed from host to host, each under the name of its host.
func (v *view) acrossHosts() (steps []step) {
	facts, _ := evidence.FactsOf[evidence.ChainFacts](v.bundle, observe.Chain)
	hops := facts.Hops[:min(len(facts.Hops), maxItems)]
	for i, hop := range hops {
		part := &evidence.Bundle{Processes: hop.Processes, Waits: hop.Chain, Diagnosis: &evidence.Diagnosis{Culprits: hop.Culprits}}
		var names observe.Reading
		observe.SetFacts(&names, evidence.ContainersFacts{Containers: hop.Containers})
		part.Surfaces = []evidence.Surface{{ID: observe.Containers, Facts: names.Facts}}
		for j := range hop.Chain {
			part.Diagnosis.Chain = append(part.Diagnosis.Chain, j)
		}
		for _, s := range newView(part).chain {
			leaves := hop.Awaited != nil && len(s.source.Holders) == 0 && s.source.Waiter.PID == hop.Awaited.PID
			if s.ID = name(hop.Host) + " " + s.ID; leaves && i+1 < len(hops) {
				s.Holders = "peer is " + taskID(hops[i+1].PID, 0) + " on " + name(hops[i+1].Host)
			}
			steps = append(steps, s)
		}
	}
	return steps
}
