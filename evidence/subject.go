package evidence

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
}
