package server

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"time"
	"unicode/utf8"

	"github.com/go-json-experiment/json"
	"github.com/hashicorp/go-hclog"

	"github.com/procwitness/procwitness/client"
	"github.com/procwitness/procwitness/collector"
	"github.com/procwitness/procwitness/internal/service/memory"
	"github.com/procwitness/procwitness/internal/service/store"
	"github.com/procwitness/procwitness/internal/text"
)

const (
	typeJSON    = "application/json"
	typePEM     = "application/x-pem-file"
	typeProblem = "application/problem+json"
	// statusClientGone is only logged. The number is nginx's.
	statusClientGone = 499
)

// exchange is one request and its answer.
type exchange struct {
	*http.Request
	w      http.ResponseWriter
	ctx    context.Context // unlike the request's, it outlasts a half-close
	outbox *outbox
	slots  []func() // each gives up a place at a gate
	began  time.Time
	who    string
	status int
	audit  []any // hclog's pairs of name and value
}

// handler checks the client's rights, and audits every request whatever becomes of it.
func (s *Server) handler(r route) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		ctx, cancel := untilHangup(s.life, req)
		defer cancel()
		x := &exchange{Request: req, w: w, ctx: ctx, outbox: &s.outbox, began: time.Now()}
		defer x.release()
		w.Header().Set("X-Content-Type-Options", "nosniff")
		err := s.admit(x, r)
		if err == nil {
			err = r.serve(x)
		}
		if err != nil {
			x.fail(s.problem(err))
			defer x.discardBody() // after the audit, which a slow client must not put off
		}
		level := hclog.Info
		if x.status >= http.StatusBadRequest {
			level = hclog.Warn
		} else if r.path == "/healthz" || r.path == "/metrics" {
			level = hclog.Debug
		}
		s.Metrics.Request(r.path, x.status)
		s.Log.Log(level, "request", slices.Concat([]any{
			"who", x.who, "method", text.Clip(req.Method, 20), "path", text.Clip(req.URL.RequestURI(), 500),
			"status", x.status, "took", time.Since(x.began).Round(time.Microsecond),
		}, x.audit)...)
	})
}

func (s *Server) admit(x *exchange, r route) error {
	var err error
	if x.who, err = s.authorize(x.Request, r.needs); err != nil {
		// Someone without rights must not hold one of the connections.
		x.w.Header().Set("Connection", "close")
		return refuse(http.StatusForbidden, "%v", err)
	}
	// A browser presents its client certificate on behalf of any page.
	if err := new(http.CrossOriginProtection).Check(x.Request); err != nil {
		return refuse(http.StatusForbidden, "%v", err)
	}
	if x.Method != r.method && (x.Method != http.MethodHead || r.method != http.MethodGet) {
		x.w.Header().Set("Allow", r.method)
		return refuse(http.StatusMethodNotAllowed, "%s takes only %s", r.path, r.method)
	}
	return nil
}

func refuse(status int, format string, args ...any) *client.Problem {
	return &client.Problem{Type: "about:blank", Title: http.StatusText(status), Status: status, Detail: text.Printable(fmt.Sprintf(format, args...))}
}

func (s *Server) problem(err error) *client.Problem {
	if p, ok := errors.AsType[*client.Problem](err); ok {
		return p
	}
	status := http.StatusInternalServerError
	switch {
	case errors.Is(err, collector.ErrInvalid), errors.Is(err, store.ErrBadID), errors.Is(err, store.ErrBadCursor):
		status = http.StatusBadRequest
	case errors.Is(err, collector.ErrNoTarget), errors.Is(err, store.ErrNotFound):
		status = http.StatusNotFound
	case errors.Is(err, memory.ErrBusy):
		status = http.StatusTooManyRequests
	case errors.Is(err, store.ErrUnavailable):
		status = http.StatusServiceUnavailable
	case s.life.Err() != nil:
		return refuse(http.StatusServiceUnavailable, "the daemon is stopping")
	case errors.Is(err, context.Canceled):
		return refuse(statusClientGone, "the client closed the connection")
	}
	return refuse(status, "%s", text.Clip(err.Error(), 1000))
}

// enter takes a place at a gate, until the answer is ready to be sent.
func (x *exchange) enter(g *gate, weight int64) error {
	leave, err := g.enterWith(x.ctx, weight)
	if err == nil {
		x.slots = append(x.slots, leave)
	}
	return err
}

func (x *exchange) release() {
	for _, leave := range x.slots {
		leave()
	}
	x.slots = nil
}

func (x *exchange) note(pairs ...any) { x.audit = append(x.audit, pairs...) }

func (x *exchange) fail(p *client.Problem) {
	x.note("error", p.Detail)
	if p.Status == http.StatusTooManyRequests || p.Status == http.StatusServiceUnavailable {
		x.w.Header().Set("Retry-After", "1")
	}
	x.send(p.Status, typeProblem, problemJSON(p))
}

// discardBody reads what is left of a refused request, within that request's deadline. A client that is
// still writing when the connection closes gets a broken pipe, and never reads the refusal.
func (x *exchange) discardBody() {
	if x.ContentLength != 0 && http.NewResponseController(x.w).Flush() == nil {
		_, _ = io.CopyN(io.Discard, x.Body, maxDiscard)
	}
}

func problemJSON(p *client.Problem) []byte {
	data, _ := json.Marshal(p) // a number and strings of valid UTF-8
	return append(data, '\n')
}

// body reads the request's body. JSON is UTF-8, and may start with a byte order mark (RFC 8259, section 8.1).
func (x *exchange) body(limit int64) ([]byte, error) {
	tooLarge := refuse(http.StatusRequestEntityTooLarge, "the body of this request can be at most %d KiB", limit>>10)
	if x.ContentLength > limit {
		x.w.Header().Set("Connection", "close") // or the server would first wait for the body
		return nil, tooLarge
	}
	data, err := io.ReadAll(http.MaxBytesReader(x.w, x.Body, limit))
	if _, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return nil, tooLarge
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return nil, tooSlow()
	}
	if err != nil {
		return nil, refuse(http.StatusBadRequest, "the body cannot be read: %v", err)
	}
	if !utf8.Valid(data) {
		return nil, refuse(http.StatusBadRequest, "the body is not UTF-8")
	}
	return bytes.TrimPrefix(data, []byte("\ufeff")), nil
}

func tooSlow() *client.Problem {
	return refuse(http.StatusRequestTimeout, "the whole request must arrive within %v", readTimeout)
}
