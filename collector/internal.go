package collector

import (
	"context"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/collectorinternal"
	"github.com/procwitness/procwitness/internal/monitor"
	"github.com/procwitness/procwitness/internal/observe"
)

func init() {
	collectorinternal.MonitorHost = func(c, options any) (monitor.Host, func()) {
		h := &monitorHost{collector: c.(*Collector), options: options.(func() Options)}
		return h, h.close
	}
	collectorinternal.ReadOnce = func(ctx context.Context, c, request any) (*evidence.Bundle, error) {
		return c.(*Collector).readOnce(ctx, request.(Request))
	}
	collectorinternal.ListThreads = func(ctx context.Context, c, request any) (monitor.ThreadList, error) {
		return c.(*Collector).listThreads(ctx, request.(ScanRequest))
	}
}

func (c *Collector) readOnce(ctx context.Context, request Request) (*evidence.Bundle, error) {
	j, err := c.begin(ctx, request.Options)
	if err != nil {
		return nil, err
	}
	defer j.cancel()
	j.oneLook = true
	return j.processes(request, []int{request.PID}, observe.Socket{})
}
