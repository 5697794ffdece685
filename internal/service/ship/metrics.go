package ship

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

// dropReason says why a bundle will never be shipped.
type dropReason string

const (
	dropRetention  dropReason = "retention"
	dropUnreadable dropReason = "unreadable"
	dropTooLarge   dropReason = "too_large"
)

// Metrics count shipping. One set serves every Run of a process, across reloads.
type Metrics struct {
	shipped  prometheus.Counter
	failures prometheus.Counter
	dropped  *prometheus.CounterVec
	inHand   atomic.Pointer[pending]

	episodes       prometheus.Counter
	episodeFailure atomic.Pointer[error]

	mu        sync.Mutex
	failure   error
	droppedAt time.Time
}

// NewMetrics registers the metrics of shipping.
func NewMetrics(r prometheus.Registerer) *Metrics {
	m := &Metrics{
		shipped: prometheus.NewCounter(prometheus.CounterOpts{
			Name: "procwitness_ship_bundles_total", Help: "Bundles that were uploaded, each with its summary row.",
		}),
		episodes: prometheus.NewCounter(prometheus.CounterOpts{
			Name: "procwitness_ship_episodes_total", Help: "Rows of episodes that were uploaded.",
		}),
		failures: prometheus.NewCounter(prometheus.CounterOpts{
			Name: "procwitness_ship_failures_total", Help: "Failed attempts to ship a bundle. Each is tried again.",
		}),
		dropped: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "procwitness_ship_dropped_total", Help: "Bundles that will never be shipped. The reason is retention, unreadable or too_large.",
		}, []string{"reason"}),
	}
	for _, reason := range []dropReason{dropRetention, dropUnreadable, dropTooLarge} {
		m.dropped.WithLabelValues(string(reason))
	}
	r.MustRegister(m.shipped, m.episodes, m.failures, m.dropped, prometheus.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "procwitness_ship_lag_seconds", Help: "Age of the oldest stored bundle that has not been shipped, or 0 if there is none.",
	}, func() float64 { return m.Lag().Seconds() }))
	return m
}

// Lag is the age of the oldest stored bundle that is not shipped, or 0 if all are.
func (m *Metrics) Lag() time.Duration {
	if p := m.inHand.Load(); p != nil {
		// A bundle that was stored while the clock was ahead is late all the same.
		return max(time.Since(p.StoredAt), time.Since(p.taken))
	}
	return 0
}

// Failure returns why the last try failed, or nil.
func (m *Metrics) Failure() error {
	if err := m.episodeFailure.Load(); err != nil {
		return *err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.failure
}

// DroppedAt returns when a bundle was last given up.
func (m *Metrics) DroppedAt() time.Time {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.droppedAt
}

func (m *Metrics) setFailure(err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.failure = err
}

func (m *Metrics) drop(reason dropReason, count uint64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.droppedAt = time.Now()
	m.dropped.WithLabelValues(string(reason)).Add(float64(count))
}
