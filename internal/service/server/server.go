// Package server is the daemon's HTTP API: who may ask, how much, and the routes of
// docs/openapi.yaml.
//
// It is given its listeners, and imports the packages behind the routes but not daemon.
package server

import (
	"context"
	"log"
	"net"
	"net/http"
	"path"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/time/rate"

	"github.com/procwitness/procwitness/client"
	"github.com/procwitness/procwitness/collector"
	"github.com/procwitness/procwitness/internal/service/alert"
	"github.com/procwitness/procwitness/internal/service/config"
	"github.com/procwitness/procwitness/internal/service/episode"
	"github.com/procwitness/procwitness/internal/service/metrics"
	"github.com/procwitness/procwitness/internal/service/recorder"
	"github.com/procwitness/procwitness/internal/service/store"
	"github.com/procwitness/procwitness/internal/service/trigger"
)

// The limits of docs/reference/api.md that are not in the config.
const (
	maxConnections = 512 // for each listener
	maxHeaderBytes = 16 << 10
	readTimeout    = 5 * time.Second // for a whole request
	idleTimeout    = 30 * time.Second
	maxDiscard     = 8 << 20 // of the body of a refused request
	// A client must take writeChunk of an answer every writeTimeout.
	writeChunk   = 256 << 10
	writeTimeout = 10 * time.Second
	queueTimeout = 10 * time.Second
	maxPulls     = 4
	maxPullQueue = 64
	maxPolls     = 64
	maxListings  = 4
	// Parsed, a webhook takes up to about twenty times its size.
	maxWebhookBytes = 4 << 20
)

// Parts are what the routes answer from.
type Parts struct {
	Config   func() *config.Config // the current one
	Recorder *recorder.Recorder
	Alerts   *alert.Receiver
	Store    *store.Store
	Triggers *trigger.Engine
	History  *episode.History
	Blind    func() error // why the history may be missing the hangs of this moment
	Metrics  *metrics.Metrics
	Leaks    func() (collector.Leaks, error)
	Health   func() Health
	Status   func() client.Status
	Log      hclog.Logger
	// Group may use the Unix socket, besides root and the daemon's own user. Nil for no group.
	Group *uint32
	// Certificates is needed only by a TLS listener.
	Certificates *Certificates
}

// Server answers the API.
type Server struct {
	Parts
	life   context.Context
	mux    *http.ServeMux
	outbox outbox

	collections, webhooks, pulls, listings, polls *gate
}

// right is what a route demands of a client.
type right string

const (
	mayRead    right = "read"
	mayCollect right = "collect"
)

type route struct {
	method, path string
	needs        right
	serve        func(*exchange) error
}

func (s *Server) routes() []route {
	return []route{
		{http.MethodPost, "/v1/collections", mayCollect, s.collect},
		{http.MethodPost, "/v1/alertmanager", mayCollect, s.alertmanager},
		{http.MethodGet, "/v1/bundles", mayRead, s.list},
		{http.MethodGet, "/v1/bundles/{id}", mayRead, s.pull},
		{http.MethodGet, "/v1/bundles/{id}/handoff", mayRead, s.handoff},
		{http.MethodGet, "/v1/episodes", mayRead, s.episodes},
		{http.MethodGet, "/v1/key", mayRead, s.key},
		{http.MethodGet, "/v1/keys", mayRead, s.allKeys},
		{http.MethodGet, "/v1/leaks", mayRead, s.leaks},
		{http.MethodGet, "/v1/rules", mayRead, s.rules},
		{http.MethodGet, "/v1/status", mayRead, func(x *exchange) error { return sendJSON(x, s.Status()) }},
		{http.MethodGet, "/healthz", mayRead, s.health},
		{http.MethodGet, "/metrics", mayRead, s.metrics()},
	}
}

// New returns a server. When life ends, running collections answer with what they have.
func New(life context.Context, parts Parts) *Server {
	limits := parts.Config().API
	s := &Server{
		Parts: parts, life: life, mux: http.NewServeMux(),
		collections: newGate("collections", limits.Concurrency, limits.Queue),
		pulls:       newGate("pulls", maxPulls, maxPullQueue),
		webhooks:    newByteGate("webhooks", maxWebhookBytes, maxConnections/2),
		listings:    newGate("listings", maxListings, 2*maxConnections),
		polls:       newGate("waiting listings", maxPolls, 0),
	}
	for _, r := range s.routes() {
		s.mux.Handle(r.path, s.handler(r))
	}
	return s
}

// ServeHTTP implements http.Handler.
func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	// The mux would redirect /v1/bundles/../x, and word its own refusals in plain text.
	if _, pattern := s.mux.Handler(r); pattern != "" && path.Clean(r.URL.Path) == r.URL.Path {
		s.mux.ServeHTTP(w, r)
		return
	}
	s.handler(route{method: r.Method, path: "other", serve: func(*exchange) error {
		return refuse(http.StatusNotFound, "there is no route %.200q", r.URL.Path)
	}}).ServeHTTP(w, r)
}

// HTTP returns a server of the API, with its limits, for listeners from Unix and TLS.
func (s *Server) HTTP() *http.Server { return s.limited(s) }

// MetricsOnly returns a server that has no route but /metrics, and asks no one who they are.
func (s *Server) MetricsOnly() *http.Server {
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", s.Metrics.Handler())
	server := s.limited(mux)
	server.WriteTimeout = writeTimeout
	return server
}

func (s *Server) limited(handler http.Handler) *http.Server {
	return &http.Server{
		Handler: handler, ReadTimeout: readTimeout, IdleTimeout: idleTimeout, MaxHeaderBytes: maxHeaderBytes,
		ErrorLog:    log.New(errorLog{s.Log, rate.NewLimiter(1, 20)}, "", 0),
		BaseContext: func(net.Listener) context.Context { return s.life },
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			return context.WithValue(ctx, peerKey{}, conn.RemoteAddr())
		},
		DisableGeneralOptionsHandler: true,
	}
}

// errorLog is rate-limited because anyone can fail a handshake, and must not crowd out the audit.
type errorLog struct {
	log   hclog.Logger
	limit *rate.Limiter
}

func (e errorLog) Write(line []byte) (int, error) {
	if e.limit.Allow() {
		e.log.Warn(strings.TrimSpace(string(line)))
	}
	return len(line), nil
}
