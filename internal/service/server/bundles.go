package server

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/procwitness/procwitness/client"
	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/service/store"
)

const (
	defaultLimit = 100
	maxLimit     = 1000
	maxWait      = 5 * time.Minute
)

func (s *Server) list(x *exchange) error {
	q, err := parseQuery(x.URL.RawQuery)
	if err != nil {
		return refuse(http.StatusBadRequest, "%v", err)
	}
	query := store.Query{After: q.After, Limit: q.Limit, Match: func(e *store.Entry) bool { return matches(q, e) }}
	page, err := s.Store.List(query)
	if err != nil {
		return err
	}
	uneventful := func() bool { return len(page.Bundles) == 0 && page.Removed == 0 && !page.Reset }
	if q.Wait > 0 && uneventful() {
		leave, err := s.polls.enter(x.Context())
		if err != nil {
			return err
		}
		defer leave()
		ctx, cancel := context.WithTimeout(x.Context(), q.Wait)
		defer cancel()
		for uneventful() && s.Store.Wait(ctx, page.Next) == nil {
			query.After = page.Next
			if page, err = s.Store.List(query); err != nil {
				return err
			}
		}
	}
	return sendJSON(x, http.StatusOK, page)
}

// parameters are the readers of a listing's query, by name.
func parameters(q *client.Query) map[string]func(string) error {
	return map[string]func(string) error{
		"after": word(&q.After), "name": word(&q.Name), "unit": word(&q.Unit), "kind": word(&q.Kind),
		"subject": word(&q.Subject), "origin": word(&q.Origin), "id_prefix": word(&q.IDPrefix),
		"completeness": word(&q.Completeness, evidence.Complete, evidence.Partial),
		"limit":        number(&q.Limit, maxLimit), "pid": number(&q.PID, 1<<31-1),
		"wait": func(value string) (err error) {
			if q.Wait, err = time.ParseDuration(value); err != nil || q.Wait < 0 || q.Wait > maxWait {
				return errors.New("a duration such as 30s, of at most 5m")
			}
			return nil
		},
		"since": func(value string) (err error) {
			// A + that was not escaped arrives as a space.
			if q.Since, err = time.Parse(time.RFC3339, strings.ReplaceAll(value, " ", "+")); err != nil {
				return errors.New("a time such as 2030-01-31T12:00:00Z")
			}
			return nil
		},
	}
}

func word[T ~string](into *T, allowed ...T) func(string) error {
	return func(value string) error {
		if *into = T(value); len(allowed) > 0 && !slices.Contains(allowed, *into) {
			return fmt.Errorf("one of %q", allowed)
		}
		return nil
	}
}

func number(into *int, highest int) func(string) error {
	return func(value string) (err error) {
		if *into, err = strconv.Atoi(value); err != nil || *into < 1 || *into > highest {
			return fmt.Errorf("a number from 1 to %d", highest)
		}
		return nil
	}
}

// parseQuery refuses a filter that it does not know, which would otherwise select everything.
func parseQuery(raw string) (client.Query, error) {
	q := client.Query{Limit: defaultLimit}
	values, err := url.ParseQuery(raw)
	if err != nil {
		return q, fmt.Errorf("the query is malformed: %w", err)
	}
	readers := parameters(&q)
	for name, given := range values {
		switch read := readers[name]; {
		case read == nil:
			return q, fmt.Errorf("there is no parameter %.40q", name)
		case len(given) > 1:
			return q, fmt.Errorf("%s is given more than once", name)
		case given[0] != "":
			if err := read(given[0]); err != nil {
				return q, fmt.Errorf("%s is %.80q, and must be %w", name, given[0], err)
			}
		}
	}
	return q, nil
}

func matches(q client.Query, e *store.Entry) bool {
	return allows(q.PID, e.Subject.PID) && allows(q.Name, e.Name) && allows(q.Kind, e.Kind) &&
		(allows(q.Unit, e.Unit) || q.Unit+".service" == e.Unit) &&
		allows(q.Subject, e.Subject.Kind) && allows(q.Completeness, e.Completeness) &&
		(allows(q.Origin, e.Origin) || strings.HasPrefix(e.Origin, q.Origin+":") || strings.HasPrefix(e.Origin, q.Origin+"@")) &&
		strings.HasPrefix(e.ID, q.IDPrefix) && !e.StoredAt.Before(q.Since)
}

func allows[T comparable](filter, value T) bool {
	var unset T
	return filter == unset || filter == value
}

// withBundle holds a slot while use has the bundle in memory.
func (s *Server) withBundle(x *exchange, use func(data []byte) error) error {
	leave, err := s.pulls.enter(x.Context())
	if err != nil {
		return err
	}
	defer leave()
	data, err := s.Store.Get(x.Context(), strings.TrimPrefix(x.PathValue("id"), "sha256:"))
	if err != nil {
		return err
	}
	return use(data)
}

func (s *Server) pull(x *exchange) error {
	return s.withBundle(x, func(data []byte) error {
		x.send(http.StatusOK, typeJSON, data)
		return nil
	})
}

func (s *Server) handoff(x *exchange) error {
	return s.withBundle(x, func(data []byte) error {
		b, err := evidence.Verify(data, evidence.VerifyOptions{})
		if err != nil {
			return fmt.Errorf("the stored bundle does not verify: %w", err)
		}
		handoff, err := evidence.NewHandoff(b, evidence.HandoffOptions{URI: "/v1/bundles/" + b.ID()})
		if err != nil {
			return err
		}
		x.send(http.StatusOK, typeJSON, handoff.JSON())
		return nil
	})
}
