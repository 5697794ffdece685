package evidence

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/procwitness/procwitness/internal/terms"
	"github.com/procwitness/procwitness/internal/text"
)

// SubjectKind says which identity fields a Subject has.
type SubjectKind string

// The subject kinds of the built-in contract.
const (
	SubjectProcess             SubjectKind = "process"
	SubjectThread              SubjectKind = "thread"
	SubjectHost                SubjectKind = "host"
	SubjectWorkflowTransaction SubjectKind = "workflow_transaction"
	SubjectNetworkStream       SubjectKind = "network_stream"
	SubjectStorageTransfer     SubjectKind = "storage_transfer"
	SubjectAlertDelivery       SubjectKind = "alert_delivery"
)

// Subject is the one thing that a bundle is about. A change in any field makes another subject.
type Subject struct {
	Kind SubjectKind `json:"kind"`

	Host             string  `json:"host,omitzero"`
	BootID           string  `json:"boot_id,omitzero"`
	PID              int     `json:"pid,omitzero"`
	StartTicks       *uint64 `json:"start_ticks,omitzero"`
	UID              *uint32 `json:"uid,omitzero"`
	TID              int     `json:"tid,omitzero"`
	ThreadStartTicks *uint64 `json:"thread_start_ticks,omitzero"`

	Source      string `json:"source,omitzero"`
	Destination string `json:"destination,omitzero"`
	Protocol    string `json:"protocol,omitzero"`
	FlowID      string `json:"flow_id,omitzero"`

	Fingerprint     string `json:"fingerprint,omitzero"`
	Receiver        string `json:"receiver,omitzero"`
	RouteGeneration string `json:"route_generation,omitzero"`

	Repo       string `json:"repo,omitzero"`
	PR         int    `json:"pr,omitzero"`
	Head       string `json:"head,omitzero"`
	Base       string `json:"base,omitzero"`
	RunID      string `json:"run_id,omitzero"`
	RunAttempt int    `json:"run_attempt,omitzero"`

	Volume     string   `json:"volume,omitzero"`
	Nodes      []string `json:"nodes,omitempty"` // in the order of the transfer, source first
	Engine     string   `json:"engine,omitzero"`
	TransferID string   `json:"transfer_id,omitzero"`

	// Labels holds the identity fields that a contract adds for kinds of its own.
	Labels map[string]string `json:"labels,omitempty"`
}

// identityField is one field of a subject as text, which is empty if the field is not set.
type identityField struct{ name, value string }

func (s *Subject) fields() []identityField {
	nodes := ""
	if len(s.Nodes) > 0 {
		nodes = fmt.Sprintf("%q", s.Nodes)
	}
	all := []identityField{
		{"host", s.Host}, {"boot_id", s.BootID}, {"pid", nonzero(s.PID)}, {"start_ticks", optional(s.StartTicks)},
		{"uid", optional(s.UID)}, {"tid", nonzero(s.TID)}, {"thread_start_ticks", optional(s.ThreadStartTicks)},
		{"source", s.Source}, {"destination", s.Destination}, {"protocol", s.Protocol}, {"flow_id", s.FlowID},
		{"fingerprint", s.Fingerprint}, {"receiver", s.Receiver}, {"route_generation", s.RouteGeneration},
		{"repo", s.Repo}, {"pr", nonzero(s.PR)}, {"head", s.Head}, {"base", s.Base}, {"run_id", s.RunID},
		{"run_attempt", nonzero(s.RunAttempt)},
		{"volume", s.Volume}, {"nodes", nodes}, {"engine", s.Engine}, {"transfer_id", s.TransferID},
	}
	for _, name := range slices.Sorted(maps.Keys(s.Labels)) {
		all = append(all, identityField{terms.LabelPrefix + name, s.Labels[name]})
	}
	return slices.DeleteFunc(all, func(f identityField) bool { return f.value == "" })
}

// texts returns the fields that hold one string.
func (s *Subject) texts() []*string {
	return []*string{
		&s.Host, &s.BootID, &s.Source, &s.Destination, &s.Protocol, &s.FlowID, &s.Fingerprint, &s.Receiver,
		&s.RouteGeneration, &s.Repo, &s.Head, &s.Base, &s.RunID, &s.Volume, &s.Engine, &s.TransferID,
	}
}

func nonzero(n int) string {
	if n == 0 {
		return ""
	}
	return strconv.Itoa(n)
}

func optional[N uint32 | uint64](n *N) string {
	if n == nil {
		return ""
	}
	return strconv.FormatUint(uint64(*n), 10)
}

// Equal reports whether s and other are the same subject.
func (s Subject) Equal(other Subject) bool {
	return s.Kind == other.Kind && slices.Equal(s.fields(), other.fields())
}

// String returns the kind and the identity, such as "host host=db1 boot_id=…", safe for a terminal.
func (s Subject) String() string {
	words := []string{string(s.Kind)}
	for _, f := range s.fields() {
		words = append(words, f.name+"="+f.value)
	}
	return text.Printable(strings.Join(words, " "))
}
