// Package hosts follows a wait from host to host. It asks the daemon at the other end of each connection, and puts
// the bundles that the hosts seal together into one chain.
package hosts

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/procwitness/procwitness/client"
	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/diagnose/explain"
	"github.com/procwitness/procwitness/internal/observe"
)

const (
	maxHops = 8
	// askedAtOnce caps the daemons that are searched together for an address that none is known to have.
	askedAtOnce = 64
	// A daemon gets the time that is left, less what its answer needs to arrive, and within these bounds.
	leastTime, mostTime, travelTime = 200 * time.Millisecond, time.Minute, 300 * time.Millisecond
)

// Part is the bundle of one host on a chain.
type Part struct {
	client.Sealed
	Daemon string // empty if the command collected it
}

func (p Part) peers() evidence.PeersFacts {
	facts, _ := evidence.FactsOf[evidence.PeersFacts](p.Bundle, observe.Peers) // without them the chain ends here
	return facts
}

// Chain is a wait, as far as it could be followed.
type Chain struct {
	Parts []Part
	// End is ok if the last part has the root, and otherwise says why the chain goes no further.
	End     observe.Outcome
	started time.Time
}

// Leaves reports whether the chain of a bundle leaves its host.
func Leaves(b *evidence.Bundle) bool {
	return Part{Sealed: client.Sealed{Bundle: b}}.peers().Awaited != nil
}

// Follow goes on from a sealed bundle until the chain ends, or ctx does, which must have a deadline. like has the
// options of the requests.
func Follow(ctx context.Context, first Part, daemons []Daemon, like client.Request) Chain {
	c := Chain{Parts: []Part{first}, End: observe.OK, started: time.Now()}
	var passed []evidence.Connection
	for c.End.IsOK() {
		last := c.Parts[len(c.Parts)-1]
		awaited := last.peers().Awaited
		switch {
		case awaited == nil:
			return c
		case slices.ContainsFunc(passed, func(earlier evidence.Connection) bool { return sameEnd(earlier, *awaited) }):
			c.End = observe.Fail(evidence.StatusTruncated, "circle", "it leads back into itself, which may be a deadlock")
		case len(c.Parts) == maxHops:
			c.End = observe.Fail(evidence.StatusTruncated, observe.ReasonLimit, fmt.Sprintf("it has more than %d hosts", maxHops))
		default:
			passed, like.From = append(passed, *awaited), &evidence.Link{Relation: "waiter", Digest: last.Bundle.Seal.Digest, Subject: last.Bundle.Subject}
			var next Part
			if next, c.End = (search{outside(*awaited), like}).among(ctx, daemons); c.End.IsOK() {
				c.Parts = append(c.Parts, next)
			}
		}
	}
	return c
}

func sameEnd(x, y evidence.Connection) bool { return x.Local == y.Local && x.Remote == y.Remote }

// outside returns a connection with the addresses that its packets have between the hosts.
func outside(c evidence.Connection) evidence.Connection {
	c.Local, c.Remote = cmp.Or(c.TranslatedLocal, c.Local), cmp.Or(c.TranslatedRemote, c.Remote)
	return c
}

// search looks for the other end of one connection.
type search struct {
	awaited evidence.Connection
	like    client.Request
}

// among asks the daemons at the peer's address first, and the others only if those do not have the connection.
func (s search) among(ctx context.Context, daemons []Daemon) (Part, observe.Outcome) {
	likely, others := splitByAddress(ctx, daemons, s.awaited.Remote)
	part, outcome := s.askAll(ctx, likely)
	if outcome.Reason == reasonNotFound && len(others) > 0 {
		return s.askAll(ctx, others)
	}
	return part, outcome
}

const reasonNotFound = "no_such_connection"

var errFound = errors.New("found")

func (s search) askAll(ctx context.Context, daemons []Daemon) (Part, observe.Outcome) {
	parts, outcomes := make([]Part, len(daemons)), make([]observe.Outcome, len(daemons))
	group, searching := errgroup.WithContext(ctx)
	group.SetLimit(askedAtOnce)
	for i, d := range daemons {
		group.Go(func() error {
			if parts[i], outcomes[i] = s.ask(searching, d); outcomes[i].IsOK() {
				return errFound // which ends the other requests
			}
			return nil
		})
	}
	if group.Wait() != nil {
		return parts[slices.IndexFunc(outcomes, observe.Outcome.IsOK)], observe.OK
	}
	failures := slices.DeleteFunc(outcomes, func(o observe.Outcome) bool { return o.Reason == reasonNotFound })
	if len(failures) == 0 {
		return Part{}, observe.Fail(evidence.StatusNotFound, reasonNotFound, fmt.Sprintf(
			"no daemon that was given has the other end of %s -> %s", s.awaited.Local, s.awaited.Remote))
	}
	if len(failures) > 1 {
		failures[0].Detail += fmt.Sprintf(", and %d more daemons gave no answer either", len(failures)-1)
	}
	return Part{}, failures[0]
}

func (s search) ask(ctx context.Context, d Daemon) (Part, observe.Outcome) {
	request := s.like
	request.Peer, request.Port = explain.OtherEnd(s.awaited)
	got, outcome := collect(ctx, d, request)
	if len(got) > 1 && request.Port == 0 { // the client has used its port towards several servers there
		request.Port = int(addressOf(s.awaited.Remote).Port())
		got, outcome = collect(ctx, d, request)
	}
	if !outcome.IsOK() {
		return Part{}, outcome
	}
	part := Part{got[len(got)-1], d.URL}
	switch asked, b := part.peers().Asked, part.Bundle; {
	case b.Diagnosis == nil || asked != nil && !meets(s.awaited, outside(*asked)):
		return Part{}, observe.Outcome{Reason: reasonNotFound}
	case asked == nil && b.Completeness == evidence.Partial:
		return Part{}, observe.Fail(evidence.StatusIOError, "peer_unread", d.URL+" could not read the other end: "+b.Diagnosis.Summary)
	case asked == nil:
		return Part{}, observe.Fail(evidence.StatusNotFound, "nothing_waits", fmt.Sprintf(
			"PID %d on %s has that address, and nothing from %s waits there", b.Subject.PID, b.Subject.Host, s.awaited.Local))
	}
	return part, observe.OK
}

// meets reports whether two ends are of one connection. Where the server's address was translated on the way, they
// must have counted the same bytes: private addresses are used on many hosts.
func meets(ours, theirs evidence.Connection) bool {
	const flags = 2 // a SYN and a FIN count as bytes, at one end only
	near := func(x, y uint64) bool { return max(x, y)-min(x, y) <= flags }
	return theirs.Protocol == ours.Protocol && (theirs.Local == ours.Remote ||
		theirs.Remote == ours.Local && near(ours.Sent, theirs.Received) && near(ours.Received, theirs.Sent))
}

func collect(ctx context.Context, d Daemon, request client.Request) ([]client.Sealed, observe.Outcome) {
	deadline, _ := ctx.Deadline()
	left := min(time.Until(deadline)-travelTime, mostTime)
	if left < leastTime {
		return nil, observe.Fail(evidence.StatusTimeout, observe.ReasonDeadline, "there was no time left to ask "+d.URL)
	}
	request.Timeout = left.Round(time.Millisecond).String()
	got, err := d.Client.Collect(ctx, request)
	if err != nil {
		return nil, outcomeOf(ctx, d, err)
	}
	return got.Bundles, observe.OK
}

func outcomeOf(ctx context.Context, d Daemon, err error) observe.Outcome {
	problem, refused := errors.AsType[*client.Problem](err)
	switch {
	case refused && problem.Status == http.StatusNotFound:
		return observe.Outcome{Reason: reasonNotFound}
	case refused && problem.Status == http.StatusForbidden:
		return observe.Fail(evidence.StatusPermissionDenied, "daemon_refused", d.URL+" refused: "+err.Error())
	case refused:
		return observe.Fail(evidence.StatusIOError, "daemon_refused", d.URL+" refused: "+err.Error())
	case errors.Is(ctx.Err(), context.Canceled):
		return observe.Ended(ctx)
	case ctx.Err() != nil:
		return observe.Fail(evidence.StatusTimeout, "daemon_silent", "the daemon at "+d.URL+" did not answer in time")
	case errors.Is(err, client.ErrUnreachable):
		return observe.Fail(evidence.StatusIOError, "daemon_unreachable", err.Error())
	}
	return observe.Fail(evidence.StatusIOError, "bad_answer", err.Error())
}
