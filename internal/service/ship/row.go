package ship

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"path"
	"strings"
	"time"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/internal/report"
	"github.com/procwitness/procwitness/internal/text"
)

const (
	rowSchema = "procwitness.summary/1"
	// maxColumn bounds each text of a row, in bytes.
	maxColumn = 2048
)

// row is the flat summary of a bundle; docs/operating/fleet.md has its view. Every row has every
// column, null where the bundle has no value. Text is printable, as SQL shells write it to terminals.
type row struct {
	Schema        string    `json:"schema"`
	ID            string    `json:"id"`
	BundleKey     string    `json:"bundle_key"`
	Host          string    `json:"host"`
	BootID        *string   `json:"boot_id"`
	KernelRelease *string   `json:"kernel_release"`
	Origin        *string   `json:"origin"`
	StartedAt     time.Time `json:"started_at"`
	FinishedAt    time.Time `json:"finished_at"`
	Completeness  *string   `json:"completeness"`
	SubjectKind   *string   `json:"subject_kind"`
	PID           *int      `json:"pid"`
	StartTicks    *uint64   `json:"start_ticks"`
	Name          *string   `json:"name"`
	Unit          *string   `json:"unit"`
	ContainerID   *string   `json:"container_id"`
	Kind          *string   `json:"kind"`
	Summary       *string   `json:"summary"`
	Cycle         bool      `json:"cycle"`
	Resource      *string   `json:"resource"`
	WaitLocal     *string   `json:"wait_local"`
	WaitRemote    *string   `json:"wait_remote"`
	Connections   []string  `json:"connections"`
	Culprits      int       `json:"culprits"`
	CulpritPID    *int      `json:"culprit_pid"`
	CulpritName   *string   `json:"culprit_name"`
	Threads       int       `json:"threads"`
	ThreadsInD    int       `json:"threads_in_d"`
	StackThreads  int       `json:"stack_threads"`
	State         *string   `json:"state"`
	Syscall       *string   `json:"syscall"`
	StackID       *string   `json:"stack_id"`
	KernelStack   *string   `json:"kernel_stack"`
	UserStack     *string   `json:"user_stack"`
	Runtime       *string   `json:"runtime"`
	SourceStack   *string   `json:"source_stack"`
	LeakedHelpers int       `json:"leaked_helpers"`
	containerColumns
}

// objects holds the two keys of a bundle.
type objects struct{ bundle, summary string }

// keysOf depends on nothing that changes between two tries.
func keysOf(b *evidence.Bundle, prefix, host string) objects {
	rest := path.Join(partition(b.StartedAt, host), b.ID()+".json")
	return objects{path.Join(prefix, "bundles", rest), path.Join(prefix, "summaries", rest)}
}

func partition(at time.Time, host string) string {
	var escaped strings.Builder
	for _, c := range []byte(host) {
		if strings.IndexByte(keyLetters, c) >= 0 {
			escaped.WriteByte(c)
		} else {
			fmt.Fprintf(&escaped, "%%%02X", c)
		}
	}
	return fmt.Sprintf("date=%s/host=%s", at.UTC().Format(time.DateOnly), &escaped)
}

func newRow(b *evidence.Bundle, host, origin, key string) row {
	focus := report.FocusOf(b)
	r := row{
		Schema: rowSchema, ID: b.ID(), BundleKey: key, Host: text.Printable(host), BootID: column(b.Subject.BootID),
		Origin: column(origin), StartedAt: b.StartedAt.UTC(), FinishedAt: b.FinishedAt.UTC(),
		Completeness: column(b.Completeness), SubjectKind: column(b.Subject.Kind),
		PID: orNull(b.Subject.PID), StartTicks: b.Subject.StartTicks,
		Threads: len(b.Threads), StackThreads: focus.Threads, State: column(focus.State), Syscall: column(focus.Syscall),
		StackID: stackID(focus.Kernel), KernelStack: column(strings.Join(focus.Kernel, " < ")),
		UserStack: column(strings.Join(focus.User, " < ")), LeakedHelpers: len(b.LeakedHelpers),
		Runtime: column(focus.Runtime), SourceStack: column(strings.Join(focus.Source, " < ")),
	}
	if b.Collector != nil {
		r.KernelRelease = column(b.Collector.Kernel)
	}
	for _, p := range b.Processes {
		if p.PID == b.Subject.PID {
			r.Name, r.Unit, r.ContainerID = column(p.Name), column(p.Unit), column(p.ContainerID)
		}
	}
	for _, t := range b.Threads {
		if t.State == "D" {
			r.ThreadsInD++
		}
	}
	r.containerColumns = containerColumnsOf(b)
	r.addPeers(b)
	d := cmp.Or(b.Diagnosis, &evidence.Diagnosis{})
	r.Kind, r.Summary, r.Cycle, r.Culprits = column(d.Kind), column(d.Summary), d.Cycle, len(d.Culprits)
	// Naming the first of several would blame it more than the bundle does.
	if len(d.Culprits) == 1 {
		r.CulpritPID, r.CulpritName = orNull(d.Culprits[0].PID), column(d.Culprits[0].Name)
	}
	for _, i := range d.Chain {
		if i >= 0 && i < len(b.Waits) {
			r.Resource = column(b.Waits[i].Resource)
		}
	}
	return r
}

// addPeers gives the row both ends of the connections that join it to the rows of other hosts.
func (r *row) addPeers(b *evidence.Bundle) {
	facts, _ := evidence.FactsOf[evidence.PeersFacts](b, observe.Peers) // most bundles have none
	if facts.Awaited != nil {
		r.WaitLocal, r.WaitRemote = column(facts.Awaited.Local), column(facts.Awaited.Remote)
	}
	if facts.Asked != nil && facts.Asked.Remote != "" { // the verdict is about this one alone
		facts.Pending = []evidence.Connection{*facts.Asked}
	}
	for _, c := range facts.Pending {
		r.Connections = append(r.Connections, *column(c.Local + " -> " + c.Remote))
	}
}

// stackID leaves out suffixes such as ".isra.0", which differ between builds of the same kernel.
func stackID(functions []string) *string {
	if len(functions) == 0 {
		return nil
	}
	hash := sha256.New()
	for _, function := range functions {
		base, _, _ := strings.Cut(function, ".")
		fmt.Fprintln(hash, base)
	}
	return new(hex.EncodeToString(hash.Sum(nil)[:8]))
}

func column[S ~string](s S) *string { return orNull(text.Clip(text.Printable(string(s)), maxColumn)) }

func orNull[T comparable](value T) *T {
	if value == *new(T) {
		return nil
	}
	return &value
}
