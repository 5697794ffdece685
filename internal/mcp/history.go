package mcp

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/request"
)

type historyArgs struct {
	Since  string `json:"since,omitzero" jsonschema:"only episodes that were open then or later: a duration such as 2h, or an RFC 3339 time"`
	Until  string `json:"until,omitzero" jsonschema:"only episodes that had begun by then, written as since"`
	Offset int    `json:"offset,omitzero" jsonschema:"the next_offset of an earlier answer"`
}

type episodes struct {
	Page     Page               `json:"page"`
	Episodes []evidence.Episode `json:"episodes"`           // the open ones first, then the newest; each names its first waiters
	Problems []string           `json:"problems,omitempty"` // why episodes may be missing
}

func (s *server) history(ctx context.Context, a historyArgs) (episodes, error) {
	if s.Remote == nil {
		return episodes{}, errors.New("only a daemon keeps a history, and this server was started without --remote; triage shows what is stuck now")
	}
	span, err := request.ParseSpan(a.Since, a.Until, time.Now())
	if err != nil {
		return episodes{}, err
	}
	history, err := s.Remote.History(ctx, span.Since, span.Until)
	if err != nil {
		return episodes{}, err
	}
	var open, ended []evidence.Episode
	for _, e := range slices.Backward(history.Episodes) {
		if e.Waiters = e.Waiters[:min(len(e.Waiters), namedWaiters)]; e.Open {
			open = append(open, e)
		} else {
			ended = append(ended, e)
		}
	}
	all := slices.Concat(open, ended)
	return paged(len(all), a.Offset, func(p Page, from, to int) episodes {
		return episodes{p, all[from:to], history.Problems}
	}), nil
}
