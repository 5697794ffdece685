package server

import (
	"bytes"
	"io"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/procwitness/procwitness/internal/service/store"
	"github.com/procwitness/procwitness/internal/text"
)

const (
	// smallAnswer is bounded by the number of connections, and so stays out of the outbox.
	smallAnswer = 16 << 10
	// maxUnpacking is the memory that it takes to send a large bundle piece by piece.
	maxUnpacking = 2 << 20
)

func sendJSON[T any](x *exchange, value T) error {
	data, err := json.Marshal(value, json.Deterministic(true))
	if err != nil {
		return err
	}
	x.send(http.StatusOK, typeJSON, append(text.SafeJSON(data), '\n'))
	return nil
}

func (x *exchange) send(status int, contentType string, data []byte) {
	x.deliver(status, contentType, int64(len(data)), int64(cap(data)), bytes.NewReader(data))
}

func (x *exchange) sendBundles(bundles ...store.Packed) {
	contentType := typeJSON
	if len(bundles) > 1 {
		contentType = "application/jsonl"
	}
	var (
		size, held int64
		parts      []io.WriterTo
	)
	for _, b := range bundles {
		size, held, parts = size+b.Size(), held+b.Held(), append(parts, b)
	}
	x.deliver(http.StatusOK, contentType, size, held+maxUnpacking, parts...)
}

// deliver gives up the request's slots before it writes, so a slow reader holds up no one. held is the
// memory that the answer takes.
func (x *exchange) deliver(status int, contentType string, size, held int64, parts ...io.WriterTo) {
	setDeadline := http.NewResponseController(x.w).SetWriteDeadline
	out := pacedWriter{x.w, func() { _ = setDeadline(time.Now().Add(writeTimeout)) }}
	if held > smallAnswer {
		p := x.outbox.admit(held, setDeadline)
		defer x.outbox.leave(p)
		out.extend = func() { x.outbox.extend(p) }
	}
	x.release()
	x.status = status
	x.w.Header().Set("Content-Type", contentType)
	x.w.Header().Set("Content-Length", strconv.FormatInt(size, 10))
	x.w.WriteHeader(status)
	for _, part := range parts {
		if _, err := part.WriteTo(out); err != nil {
			x.note("undelivered", err)
			return
		}
	}
}

// pacedWriter renews the deadline for each chunk, so only a client that stops reading is dropped.
type pacedWriter struct {
	to     io.Writer
	extend func()
}

func (w pacedWriter) Write(data []byte) (written int, err error) {
	for chunk := range slices.Chunk(data, writeChunk) {
		w.extend()
		n, err := w.to.Write(chunk)
		if written += n; err != nil {
			return written, err
		}
	}
	return written, nil
}
