package server

import (
	"cmp"
	"crypto/ed25519"
	"net/http"
	"time"

	"github.com/procwitness/procwitness/client"
	"github.com/procwitness/procwitness/internal/keys"
	"github.com/procwitness/procwitness/internal/service/trigger"
)

// Condition sums up the daemon's health.
type Condition string

// The conditions. A degraded daemon still collects; a stalled one needs a restart.
const (
	Healthy  Condition = "ok"
	Degraded Condition = "degraded"
	Stalled  Condition = "stalled"
)

// Health is the answer of /healthz.
type Health struct {
	Status   Condition `json:"status"`
	Version  string    `json:"version"`
	LastScan time.Time `json:"last_scan,omitzero"`
	Problems []string  `json:"problems"`
}

func (s *Server) health(x *exchange) error {
	health := s.Health()
	if health.Status == Stalled {
		return refuse(http.StatusServiceUnavailable, "the daemon is stalled: %s", health.Problems[0])
	}
	return sendJSON(x, health)
}

func (s *Server) leaks(x *exchange) error {
	leaks, err := s.Leaks()
	if err != nil {
		return err
	}
	return sendJSON(x, client.Leaks(leaks))
}

type rulesAnswer struct {
	Rules []trigger.Status `json:"rules"`
}

func (s *Server) rules(x *exchange) error {
	if err := x.enter(s.listings, 1); err != nil {
		return err
	}
	return sendJSON(x, rulesAnswer{s.Triggers.Status()})
}

func (s *Server) key(x *exchange) error {
	key := s.Store.Key()
	if key == nil {
		return s.noKey()
	}
	x.send(http.StatusOK, typePEM, keys.PublicPEM(key.Public().(ed25519.PublicKey)))
	return nil
}

func (s *Server) allKeys(x *exchange) error {
	var file []byte
	for _, key := range s.Store.PublicKeys() {
		file = append(file, keys.PublicPEM(key)...)
	}
	if file == nil {
		return s.noKey()
	}
	x.send(http.StatusOK, typePEM, file)
	return nil
}

func (s *Server) noKey() error {
	stats := s.Store.Stats()
	return refuse(http.StatusServiceUnavailable, "there is no host key yet: %v", cmp.Or(stats.KeyErr, stats.Err))
}

func (s *Server) metrics() func(*exchange) error {
	handler := s.Metrics.Handler()
	return func(x *exchange) error {
		_ = http.NewResponseController(x.w).SetWriteDeadline(time.Now().Add(writeTimeout))
		handler.ServeHTTP(statusWriter{x.w, &x.status}, x.Request)
		x.status = cmp.Or(x.status, http.StatusOK)
		return nil
	}
}

type statusWriter struct {
	http.ResponseWriter
	status *int
}

func (w statusWriter) WriteHeader(status int) {
	*w.status = status
	w.ResponseWriter.WriteHeader(status)
}
