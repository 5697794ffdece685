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
	"github.com/procwitness/procwitness/internal/request"
	"github.com/procwitness/procwitness/internal/service/listing"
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
	query := listing.Query(q)
	if q.Wait > 0 {
		if query.After, err = s.awaitEvent(x.ctx, query, q.Wait); err != nil {
			return err
		}
	}
	if err := x.enter(s.listings, 1); err != nil {
		return err
	}
	page, err := s.Store.List(query)
	if err != nil {
		return err
	}
	return sendJSON(x, listing.Page(page))
}

// awaitEvent waits until a listing has something to tell, and returns the cursor to list from.
func (s *Server) awaitEvent(ctx context.Context, query store.Query, timeout time.Duration) (string, error) {
	query.Limit = 1
	page, err := s.Store.List(query)
	uneventful := func() bool { return err == nil && len(page.Bundles) == 0 && page.Removed == 0 && !page.Reset }
	if !uneventful() {
		return query.After, err
	}
	leave, err := s.polls.enter(ctx)
	if err != nil {
		return "", err
	}
	defer leave()
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	for uneventful() {
		query.After = page.Next
		if s.Store.Wait(ctx, query.After) != nil {
			break
		}
		page, err = s.Store.List(query)
	}
	return query.After, err
}

// parameters are the readers of a listing's query, by name.
func parameters(q *client.Query) map[string]func(string) error {
	return map[string]func(string) error{
		"after": word(&q.After), "name": word(&q.Name), "unit": word(&q.Unit), "id_prefix": word(&q.IDPrefix),
		"kind": parsed(&q.Kind, request.ParseKind), "origin": parsed(&q.Origin, request.ParseOrigin),
		"subject":      word(&q.Subject, evidence.SubjectProcess, evidence.SubjectThread, evidence.SubjectHost, evidence.SubjectNetworkStream),
		"completeness": word(&q.Completeness, evidence.Complete, evidence.Partial),
		"limit":        number(&q.Limit, maxLimit), "pid": number(&q.PID, 1<<31-1),
		"wait": func(value string) (err error) {
			if q.Wait, err = time.ParseDuration(value); err != nil || q.Wait < 0 || q.Wait > maxWait {
				return errors.New("a duration such as 30s, of at most 5m")
			}
			return nil
		},
		"since": moment(&q.Since), "until": moment(&q.Until),
	}
}

func moment(into *time.Time) func(string) error {
	return func(value string) (err error) {
		// A + that was not escaped arrives as a space.
		if *into, err = time.Parse(time.RFC3339, strings.ReplaceAll(value, " ", "+")); err != nil {
			return errors.New("a time such as 2030-01-31T12:00:00Z")
		}
		return nil
	}
}

func parsed[T ~string](into *T, parse func(string) (T, error)) func(string) error {
	return func(value string) (err error) {
		*into, err = parse(value)
		return err
	}
}

func word[T ~string](into *T, allowed ...T) func(string) error {
	return func(value string) error {
		if *into = T(value); len(allowed) == 0 {
			return nil
		}
		if *into = T(strings.ToLower(value)); !slices.Contains(allowed, *into) {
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

func parseQuery(raw string) (client.Query, error) {
	q := client.Query{Limit: defaultLimit}
	err := readQuery(raw, parameters(&q))
	return q, err
}

// readQuery refuses a filter that it does not know, which would otherwise select everything.
func readQuery(raw string, readers map[string]func(string) error) error {
	values, err := url.ParseQuery(raw)
	if err != nil {
		return fmt.Errorf("the query is malformed: %w", err)
	}
	for name, given := range values {
		switch read := readers[name]; {
		case read == nil:
			return fmt.Errorf("there is no parameter %.40q", name)
		case len(given) > 1:
			return fmt.Errorf("%s is given more than once", name)
		case given[0] != "":
			if err := read(given[0]); err != nil {
				return fmt.Errorf("%s is %.80q, and must be %w", name, given[0], err)
			}
		}
	}
	return nil
}

func (s *Server) stored(x *exchange) (store.Packed, error) {
	if err := x.enter(s.pulls, 1); err != nil {
		return store.Packed{}, err
	}
	return s.Store.Get(x.ctx, strings.TrimPrefix(x.PathValue("id"), "sha256:"))
}

func (s *Server) pull(x *exchange) error {
	packed, err := s.stored(x)
	if err == nil {
		x.sendBundles(packed)
	}
	return err
}

func (s *Server) handoff(x *exchange) error {
	packed, err := s.stored(x)
	if err != nil {
		return err
	}
	done, err := s.Recorder.Memory.Parse(x.ctx, packed.Size())
	if err != nil {
		return err
	}
	x.slots = append(x.slots, done)
	data, err := packed.Bytes()
	if err != nil {
		return err
	}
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
}
