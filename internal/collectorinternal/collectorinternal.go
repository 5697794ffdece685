// Package collectorinternal gives the daemon those operations of a collector that are not public. Package collector
// sets the functions, and so cannot be imported here: the comments give the types of the untyped arguments.
package collectorinternal

import (
	"context"

	"github.com/procwitness/procwitness/internal/monitor"
)

// MonitorHost takes a *collector.Collector and a func() collector.Options, which gives the options of the moment. It
// returns the reader for the daemon's monitor, and a function that ends its helper.
var MonitorHost func(collector, options any) (host monitor.Host, closeHost func())

// ListThreads takes a *collector.Collector and a collector.ScanRequest. It samples the threads in the requested states.
var ListThreads func(ctx context.Context, collector, request any) (monitor.ThreadList, error)
