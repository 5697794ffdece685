// Package collectorinternal gives the daemon and the doctor those operations of a collector that are not public.
// Package collector sets the functions, and so cannot be imported here: the comments give the arguments' types.
package collectorinternal

import (
	"context"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/monitor"
)

// MonitorHost takes a *collector.Collector and a func() collector.Options, which gives the options of the moment. It
// returns the reader for the daemon's monitor, and a function that ends its helper.
var MonitorHost func(collector, options any) (host monitor.Host, closeHost func())

// ListThreads takes a *collector.Collector and a collector.ScanRequest. It samples the threads in the requested states.
var ListThreads func(ctx context.Context, collector, request any) (monitor.ThreadList, error)

// ReadOnce takes a *collector.Collector and a collector.Request with a PID. It reads that process, and does not wait to
// see what it does next. The bundle shows which reads work, and its verdict is not to be used.
var ReadOnce func(ctx context.Context, collector, request any) (*evidence.Bundle, error)
