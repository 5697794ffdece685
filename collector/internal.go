package collector

import (
	"context"

	"github.com/procwitness/procwitness/internal/collectorinternal"
	"github.com/procwitness/procwitness/internal/monitor"
)

func init() {
	collectorinternal.MonitorHost = func(c, options any) (monitor.Host, func()) {
		h := &monitorHost{collector: c.(*Collector), options: options.(func() Options)}
		return h, h.close
	}
	collectorinternal.ListThreads = func(ctx context.Context, c, request any) (monitor.ThreadList, error) {
		return c.(*Collector).listThreads(ctx, request.(ScanRequest))
	}
}
