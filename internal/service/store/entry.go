package store

import (
	"strings"
	"time"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/text"
)

const maxSummary = 512

// Entry describes a stored bundle. It is part of the stored format.
type Entry struct {
	ID           string                `json:"id"`
	Cursor       string                `json:"cursor,omitzero"` // set only in a listing
	StoredAt     time.Time             `json:"stored_at"`
	Origin       string                `json:"origin"`
	Subject      evidence.Subject      `json:"subject"`
	StartedAt    time.Time             `json:"started_at"`
	FinishedAt   time.Time             `json:"finished_at"`
	Completeness evidence.Completeness `json:"completeness"`
	Name         string                `json:"name,omitzero"`
	Unit         string                `json:"unit,omitzero"`
	Kind         evidence.WaitKind     `json:"kind,omitzero"`
	Summary      string                `json:"summary,omitzero"`
	Bytes        int64                 `json:"bytes"`
}

// Describe returns the entry of a sealed bundle, without a cursor or a time of storing.
func Describe(b *evidence.Bundle, size int, origin string) Entry {
	e := Entry{
		ID: b.ID(), Origin: origin, Subject: b.Subject, StartedAt: b.StartedAt, FinishedAt: b.FinishedAt,
		Completeness: b.Completeness, Bytes: int64(size),
	}
	// The index outlives the bundle, so it must not point into the bundle's buffers.
	for _, p := range b.Processes {
		if p.PID == b.Subject.PID {
			e.Name, e.Unit = strings.Clone(p.Name), strings.Clone(p.Unit)
		}
	}
	if d := b.Diagnosis; d != nil {
		e.Kind = d.Kind
		e.Summary = strings.Clone(text.Clip(d.Summary, maxSummary))
	}
	return e
}

// source names those who share one part of the store: a rule, all alerts, or all clients.
func (e *Entry) source() string {
	if strings.HasPrefix(e.Origin, "alert:") {
		return "alert"
	}
	return e.Origin
}
