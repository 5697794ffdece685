package mcp

import (
	"cmp"
	"context"
	"fmt"

	"github.com/procwitness/procwitness/client"
	"github.com/procwitness/procwitness/collector"
	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/describe"
	"github.com/procwitness/procwitness/internal/text"
)

type watchArgs struct {
	PID       int    `json:"pid,omitzero" jsonschema:"watch this process and its descendants"`
	Unit      string `json:"unit,omitzero"`
	Cgroup    string `json:"cgroup,omitzero"`
	Name      string `json:"name,omitzero"`
	Pod       string `json:"pod,omitzero" jsonschema:"NAMESPACE/NAME"`
	Container string `json:"container,omitzero"`
	Port      int    `json:"port,omitzero"`
	For       string `json:"for,omitzero" jsonschema:"how long; 10s by default"`
}

// watched is the sums of a watch, in short. The facts of the surface host.watch have all of them.
type watched struct {
	ID            string   `json:"id"`
	Summary       string   `json:"summary"`
	Warning       string   `json:"warning,omitzero"`
	Rows          []string `json:"rows,omitempty"`
	Stalls        []string `json:"stalls,omitempty"`
	UnseenPercent int      `json:"unseen_percent"`
}

func (s *server) watch(ctx context.Context, a watchArgs) (watched, error) {
	const mostRows, mostStalls, mostLine = 6, 3, 500
	c := collection{server: s}
	if err := c.run(ctx, client.Request{
		PID: a.PID, Unit: a.Unit, Cgroup: a.Cgroup, Name: a.Name, Pod: a.Pod, Container: a.Container, Port: a.Port,
		Watch: cmp.Or(a.For, collector.DefaultWatch.String()),
	}); err != nil {
		return watched{}, err
	}
	f, _ := evidence.FactsOf[evidence.WatchFacts](c.last.Bundle, evidence.WatchSurface)
	out := watched{ID: c.last.ID(), Warning: c.warning(), UnseenPercent: describe.UnseenPercent(&f)}
	if d := c.last.Diagnosis; d != nil {
		out.Summary = text.Clip(d.Summary, 2*mostLine)
	}
	line := func(lead string, step evidence.WatchStep, chain *int) string {
		lead += ": " + step.Name + " " + step.What()
		for _, holder := range f.Chain(chain) {
			lead += "; behind " + describe.Who(holder) + " " + holder.What()
		}
		return text.Clip(lead, mostLine)
	}
	for _, r := range f.Rows[:min(len(f.Rows), mostRows)] {
		var chain *int
		if len(r.Holders) > 0 {
			chain = &r.Holders[0].Chain
		}
		out.Rows = append(out.Rows, line(fmt.Sprintf("%d%% %s", describe.ActivePercent(&f, r.MS), r.Class), r.WatchStep, chain))
	}
	for _, g := range f.StallGroups[:min(len(f.StallGroups), mostStalls)] {
		lead := fmt.Sprintf("%d of up to %d ms", g.Count, g.LongestMS)
		if g.PeriodMS > 0 {
			lead += fmt.Sprintf(", every %d ms", g.PeriodMS)
		}
		out.Stalls = append(out.Stalls, line(lead, g.WatchStep, g.Chain))
	}
	for !fits(out) && len(out.Rows) > 0 {
		out.Rows, out.Stalls = out.Rows[:len(out.Rows)-1], out.Stalls[:min(len(out.Stalls), len(out.Rows)-1)]
	}
	return out, nil
}
