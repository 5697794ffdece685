package evidence

import "github.com/go-json-experiment/json/jsontext"

// Status is how a read ended.
type Status string

// The eleven statuses.
const (
	StatusOK                Status = "ok"
	StatusTimeout           Status = "timeout"
	StatusUnreapedHelper    Status = "timeout_unreaped_helper"
	StatusPermissionDenied  Status = "permission_denied"
	StatusNotFound          Status = "not_found"
	StatusIOError           Status = "io_error"
	StatusUnsupported       Status = "unsupported"
	StatusTruncated         Status = "truncated"
	StatusIdentityRace      Status = "identity_race"
	StatusProviderAmbiguous Status = "provider_ambiguous"
	StatusSelfError         Status = "self_error"
)

// Surface is one source of evidence and the outcome of reading it. The ID of a surface of a
// related process ends in "@PID".
type Surface struct {
	ID        string `json:"id"`
	Source    string `json:"source"`
	Authority string `json:"authority"`
	Status    Status `json:"status"`
	// Reason is a short code such as "blocked_behind". Every status but ok has one, and so has an
	// ok surface that is empty. Detail says the same for people.
	Reason     string    `json:"reason,omitzero"`
	Detail     string    `json:"detail,omitzero"`
	DurationUS int64     `json:"duration_us"`
	DeadlineUS int64     `json:"deadline_us"`
	Artifact   *Artifact `json:"artifact"`
	// Facts is a JSON object whose shape belongs to the surface.
	Facts jsontext.Value `json:"facts,omitzero"`
}

// Artifact locates the bytes that a surface gave.
type Artifact struct {
	URI       string `json:"uri"`
	Digest    string `json:"digest"`
	Bytes     int64  `json:"bytes"`
	Truncated bool   `json:"truncated"`
}

// Content is an artifact's bytes inside a bundle: exactly one field is set.
type Content struct {
	Text   *string `json:"text,omitzero"`
	Base64 *string `json:"base64,omitzero"`
}
