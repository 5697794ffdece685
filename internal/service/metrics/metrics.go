// Package metrics names and counts what the daemon exposes to Prometheus. No label holds text from a
// target or a client, so the number of series is bounded.
//
// It imports collector and store for the state that it reports, and changes neither.
package metrics

import (
	"errors"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/procwitness/procwitness/collector"
	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/version"
)

const prefix = "procwitness_"

// Metrics counts events. It is safe for concurrent use.
type Metrics struct {
	registry                                                *prometheus.Registry
	collections, bundles, surfaces, requests, alerts, scans *prometheus.CounterVec
	duration                                                *prometheus.HistogramVec
	looks                                                   *prometheus.CounterVec
	lookReads                                               prometheus.Counter
	lastScan, scanDuration                                  prometheus.Gauge
}

// New returns metrics with a registry of their own.
func New() *Metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	with := promauto.With(registry)
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return with.NewCounterVec(prometheus.CounterOpts{Name: prefix + name, Help: help}, labels)
	}
	gauge := func(name, help string, labels prometheus.Labels) prometheus.Gauge {
		return with.NewGauge(prometheus.GaugeOpts{Name: prefix + name, Help: help, ConstLabels: labels})
	}
	gauge("build_info", "Always 1. Its label is the daemon's version.", prometheus.Labels{"version": version.String()}).Set(1)
	m := &Metrics{
		registry:    registry,
		collections: counter("collections_total", "Collections. The origin is api, rule or alert. The result is done, no_target, invalid or failed.", "origin", "result"),
		bundles:     counter("bundles_total", "Bundles that the daemon has sealed.", "origin", "completeness"),
		surfaces:    counter("surface_reads_total", "Surfaces in sealed bundles, by status.", "surface", "status"),
		requests:    counter("http_requests_total", "API requests, by route and status code.", "route", "code"),
		alerts:      counter("alerts_total", "Alerts received from Alertmanager, by what the daemon did. The action truncated counts those that Alertmanager left out.", "action"),
		scans:       counter("scans_total", "Scans of the threads, made to test the rules. The result is whole, partial or failed.", "result"),
		looks:       counter("looks_total", "Searches of the host for root causes. The result is whole, partial or failed.", "result"),
		lookReads:   counter("look_reads_total", "Processes that the search for root causes has read in detail.").WithLabelValues(),
		duration: with.NewHistogramVec(prometheus.HistogramOpts{
			Name: prefix + "collection_duration_seconds", Help: "Time from the start of a collection until it is stored.",
			Buckets: []float64{.01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30},
		}, []string{"origin"}),
		lastScan:     gauge("last_scan_timestamp_seconds", "When the last scan ended.", nil),
		scanDuration: gauge("last_scan_duration_seconds", "How long the last scan and its rules took.", nil),
	}
	// increase() misses the first event of a series that did not exist before it.
	for _, origin := range []string{"api", "rule", "alert"} {
		for _, result := range []string{"done", "no_target", "invalid", "failed"} {
			m.collections.WithLabelValues(origin, result)
		}
		m.bundles.WithLabelValues(origin, string(evidence.Complete))
		m.bundles.WithLabelValues(origin, string(evidence.Partial))
	}
	for _, result := range []string{"whole", "partial", "failed"} {
		m.scans.WithLabelValues(result)
		m.looks.WithLabelValues(result)
	}
	return m
}

// Registerer is for parts of the daemon that bring metrics of their own.
func (m *Metrics) Registerer() prometheus.Registerer { return m.registry }

// Handler serves the metrics. What can be gathered is served even if some cannot.
func (m *Metrics) Handler() http.Handler {
	return promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{
		ErrorHandling: promhttp.ContinueOnError, MaxRequestsInFlight: 8, DisableCompression: true,
		// With a timeout the answer is made in memory, so a slow reader is not one of those in flight.
		Timeout: 5 * time.Second,
	})
}

func sortOf(origin string) string {
	sort, _, _ := strings.Cut(origin, ":")
	return sort
}

// Collection counts a collection that has ended.
func (m *Metrics) Collection(origin string, took time.Duration, err error) {
	result := "failed"
	switch {
	case err == nil:
		result = "done"
		m.duration.WithLabelValues(sortOf(origin)).Observe(took.Seconds())
	case errors.Is(err, collector.ErrNoTarget):
		result = "no_target"
	case errors.Is(err, collector.ErrInvalid):
		result = "invalid"
	}
	m.collections.WithLabelValues(sortOf(origin), result).Inc()
}

// Bundle counts a sealed bundle and its surfaces.
func (m *Metrics) Bundle(origin string, b *evidence.Bundle) {
	m.bundles.WithLabelValues(sortOf(origin), string(b.Completeness)).Inc()
	for i := range b.Surfaces {
		id, _, _ := strings.Cut(b.Surfaces[i].ID, "@")
		m.surfaces.WithLabelValues(id, string(b.Surfaces[i].Status)).Inc()
	}
}

// Request counts an answered request. route is a pattern, never a path.
func (m *Metrics) Request(route string, code int) {
	m.requests.WithLabelValues(route, strconv.Itoa(code)).Inc()
}

// Alerts counts alerts of a webhook.
func (m *Metrics) Alerts(action string, n uint64) { m.alerts.WithLabelValues(action).Add(float64(n)) }

// Scan counts a scan that has just ended.
func (m *Metrics) Scan(took time.Duration, status evidence.Status, err error) {
	m.scans.WithLabelValues(coverage(status, err)).Inc()
	if err == nil {
		m.lastScan.SetToCurrentTime()
		m.scanDuration.Set(took.Seconds())
	}
}

// Look counts a look for root causes, and the processes that it read.
func (m *Metrics) Look(status evidence.Status, read int, err error) {
	m.looks.WithLabelValues(coverage(status, err)).Inc()
	m.lookReads.Add(float64(read))
}

func coverage(status evidence.Status, err error) string {
	switch {
	case err != nil:
		return "failed"
	case status != evidence.StatusOK:
		return "partial"
	}
	return "whole"
}
