package mcp

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/procwitness/procwitness/client"
	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/request"
	"github.com/procwitness/procwitness/internal/service/store"
)

// summary describes a bundle in a list.
type summary struct {
	ID           string                `json:"id"`
	Subject      evidence.Subject      `json:"subject"`
	FinishedAt   time.Time             `json:"finished_at"`
	Completeness evidence.Completeness `json:"completeness"`
	Name         string                `json:"name,omitzero"`
	Kind         evidence.WaitKind     `json:"kind,omitzero"`
	Summary      string                `json:"summary,omitzero"`
	Origin       string                `json:"origin,omitzero"` // what made the daemon collect it
}

func summarize(b *evidence.Bundle) summary { return summaryOf(store.Describe(b, 0, "")) }

func summaryOf(e store.Entry) summary {
	return summary{e.ID, e.Subject, e.FinishedAt, e.Completeness, e.Name, e.Kind, e.Summary, e.Origin}
}

type listArgs struct {
	After string            `json:"after,omitzero" jsonschema:"the next of an earlier answer"`
	PID   int               `json:"pid,omitzero" jsonschema:"only bundles of this process"`
	Name  string            `json:"name,omitzero" jsonschema:"only bundles of processes with this name"`
	Kind  evidence.WaitKind `json:"kind,omitzero" jsonschema:"only bundles with this diagnosis, such as file_lock"`
	Since string            `json:"since,omitzero" jsonschema:"only bundles from this long ago or later, such as 15m"`
}

type listing struct {
	Bundles []summary `json:"bundles"`
	Next    string    `json:"next"` // pass it as after to go on, now or later
	More    bool      `json:"more"`
	Removed uint64    `json:"removed,omitzero"` // bundles since the cursor that are no longer kept
	Reset   bool      `json:"reset,omitzero"`   // the cursor was of another store, so the list began again
}

func (s *server) list(ctx context.Context, a listArgs) (listing, error) {
	// A dozen or so fit an answer.
	q := client.Query{After: a.After, PID: a.PID, Name: a.Name, Kind: a.Kind, Limit: 32}
	if ago, err := request.Duration("since", a.Since, 0); err != nil {
		return listing{}, err
	} else if ago > 0 {
		q.Since = time.Now().Add(-ago)
	}
	var whole listing
	var cursors []string // after each of whole.Bundles
	if s.Remote != nil {
		page, err := s.Remote.List(ctx, q)
		if err != nil {
			return listing{}, err
		}
		whole = listing{Next: page.Next, More: page.More, Removed: page.Removed, Reset: page.Reset}
		for _, e := range page.Bundles {
			whole.Bundles, cursors = append(whole.Bundles, summaryOf(store.Entry(e))), append(cursors, e.Cursor)
		}
	} else {
		all, dropped := s.memory.summaries()
		after, err := strconv.Atoi("0" + q.After)
		if err != nil || after > dropped+len(all) {
			return listing{}, fmt.Errorf("%.40q is not the next of an answer of this server", q.After)
		}
		whole = listing{Next: strconv.Itoa(dropped + len(all)), Removed: uint64(max(dropped-after, 0))}
		for i, b := range all {
			if dropped+i >= after && b.matches(q) {
				whole.Bundles, cursors = append(whole.Bundles, b), append(cursors, strconv.Itoa(dropped+i+1))
			}
		}
	}
	return paged(len(cursors), 0, func(_ Page, _, to int) listing {
		out := whole
		if to < len(cursors) {
			out.Bundles, out.Next, out.More = whole.Bundles[:to], cursors[to-1], true
		}
		return out
	}), nil
}

func (s summary) matches(q client.Query) bool {
	return (q.PID == 0 || q.PID == s.Subject.PID) && (q.Name == "" || q.Name == s.Name) && (q.Kind == "" || q.Kind == s.Kind) && !s.FinishedAt.Before(q.Since)
}
