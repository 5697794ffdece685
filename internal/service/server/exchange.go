package server

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strconv"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/hashicorp/go-hclog"

	"github.com/procwitness/procwitness/client"
	"github.com/procwitness/procwitness/collector"
	"github.com/procwitness/procwitness/internal/service/store"
	"github.com/procwitness/procwitness/internal/text"
	"github.com/procwitness/procwitness/internal/textfile"
)

const (
	typeJSON    = "application/json"
	typeProblem = "application/problem+json"
	// statusClientGone is only logged. The number is nginx's.
	statusClientGone = 499
)

// exchange is one request and its answer.
type exchange struct {
	*http.Request
	w      http.ResponseWriter
	began  time.Time
	who    string
	status int
	audit  []any // hclog's pairs of name and value
}

// handler checks the client's rights, and audits every request whatever becomes of it.
func (s *Server) handler(r route) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		x := &exchange{Request: req, w: w, began: time.Now()}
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
	case errors.Is(err, store.ErrUnavailable):
		status = http.StatusServiceUnavailable
	case s.life.Err() != nil:
		return refuse(http.StatusServiceUnavailable, "the daemon is stopping")
	case errors.Is(err, context.Canceled):
		return refuse(statusClientGone, "the client closed its side of the connection")
	}
	return refuse(status, "%s", text.Clip(err.Error(), 1000))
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

func sendJSON[T any](x *exchange, status int, value T) error {
	data, err := json.Marshal(value, json.Deterministic(true))
	if err != nil {
		return err
	}
	x.send(status, typeJSON, append(text.SafeJSON(data), '\n'))
	return nil
}

// send drops a client that stops reading, which would otherwise hold a slot and its answer's memory.
func (x *exchange) send(status int, contentType string, parts ...[]byte) {
	size := 0
	for _, part := range parts {
		size += len(part)
	}
	x.status = status
	x.w.Header().Set("Content-Type", contentType)
	x.w.Header().Set("Content-Length", strconv.Itoa(size))
	x.w.WriteHeader(status)
	for _, part := range parts {
		for chunk := range slices.Chunk(part, writeChunk) {
			x.extendDeadline()
			if _, err := x.w.Write(chunk); err != nil {
				x.note("undelivered", err)
				return
			}
		}
	}
}

func (x *exchange) extendDeadline() {
	_ = http.NewResponseController(x.w).SetWriteDeadline(time.Now().Add(writeTimeout))
}

// body reads the request's body, which may be a file as someone saved it.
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
	if err == nil {
		data, err = textfile.Decode(data)
	}
	if err != nil {
		return nil, refuse(http.StatusBadRequest, "the body cannot be read: %v", err)
	}
	return data, nil
}

func tooSlow() *client.Problem {
	return refuse(http.StatusRequestTimeout, "the whole request must arrive within %v", readTimeout)
}
