// Package daemon wires the collector, the store, the triggers and the API into one service, and
// speaks systemd's protocols.
//
// It may import any other package of the product, and only the command imports it.
package daemon

import (
	"context"
	"errors"
	"net/http"
	"os"
	"os/signal"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	sd "github.com/coreos/go-systemd/v22/daemon"
	"github.com/hashicorp/go-hclog"

	"github.com/procwitness/procwitness/collector"
	"github.com/procwitness/procwitness/internal/collectorinternal"
	"github.com/procwitness/procwitness/internal/monitor"
	"github.com/procwitness/procwitness/internal/service/alert"
	"github.com/procwitness/procwitness/internal/service/config"
	"github.com/procwitness/procwitness/internal/service/episode"
	"github.com/procwitness/procwitness/internal/service/memory"
	"github.com/procwitness/procwitness/internal/service/metrics"
	"github.com/procwitness/procwitness/internal/service/recorder"
	"github.com/procwitness/procwitness/internal/service/server"
	"github.com/procwitness/procwitness/internal/service/ship"
	"github.com/procwitness/procwitness/internal/service/store"
	"github.com/procwitness/procwitness/internal/service/trigger"
	"github.com/procwitness/procwitness/internal/version"
)

// stopTimeout is how long running collections get to answer with what they have.
const stopTimeout = 3 * time.Second

type daemon struct {
	flags     Flags
	started   time.Time
	log       hclog.Logger
	config    atomic.Pointer[config.Config]
	monitor   *monitor.Monitor
	captures  *monitor.Captures
	scans     chan scanOrder
	collector *collector.Collector
	store     *store.Store
	metrics   *metrics.Metrics
	recorder  *recorder.Recorder
	triggers  *trigger.Engine
	episodes  *episode.Tracker
	history   *episode.History
	webhook   *episode.Webhook
	alerts    *alert.Receiver
	shipping  *ship.Metrics // nil if nothing is shipped
	socket    *apiSocket
	certs     server.Certificates

	mu              sync.Mutex
	reloadErr       error
	scanErr         error
	budgetErr       error
	certificatesErr error
	lastScan        time.Time
	lookErr         error
	slow            string // why the passes read /proc
	// By these times the scan that is under way must have ended, and the next pass.
	scanDue, lookDue time.Time
}

// Run serves until ctx ends. It logs to standard error.
func Run(ctx context.Context, flags Flags) error {
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	defer signal.Stop(hangups)
	// Otherwise a write to a log whose reader has gone ends the daemon.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)

	s, err := flags.load()
	if err != nil {
		return err
	}
	log, sink := newLog(os.Stderr)
	defer sink.flush()
	d := &daemon{flags: flags, started: time.Now(), log: log, metrics: metrics.New()}
	d.captures, d.scans = monitor.NewCaptures(), make(chan scanOrder, 1)
	if err := makeRuntimeDir(s.RuntimeDir); err != nil {
		return err
	}
	d.collector, err = collector.New(collector.Config{RuntimeDir: s.RuntimeDir, LeakBudget: s.Collect.LeakBudget, Resident: true})
	if err != nil {
		return err
	}
	sockets, err := listen(s, log)
	if err != nil {
		d.collector.Close()
		return err
	}
	d.socket = sockets[0].Listener.(*apiSocket)
	spool := filepath.Join(s.RuntimeDir, "spool")
	d.store = store.Open(store.Config{
		Dir: s.StateDir, Spool: filepath.Join(spool, "bundles"), Retention: retention(s.Store), Ships: s.Ship.Enabled(), Log: log.Named("store"),
	})
	d.recorder = &recorder.Recorder{Collector: d.collector, Store: d.store, Metrics: d.metrics, Memory: memory.New()}
	d.triggers = trigger.New(d.capture, filepath.Join(s.RuntimeDir, "captured.json"), log.Named("trigger"))
	d.triggers.Wake = d.captures.Wake
	d.openHistory(s.StateDir, spool)
	host, closeHost := collectorinternal.MonitorHost(d.collector, func() collector.Options { return d.config.Load().Collect.Options() })
	d.monitor = d.newMonitor(host)
	d.triggers.Covers = func(p trigger.Process, within time.Duration) bool {
		return d.episodes.Covers(episode.Process(p), within)
	}
	d.alerts = &alert.Receiver{Recorder: d.recorder, Containers: d.collector.Containers}
	if s.Ship.Enabled() {
		d.shipping = ship.NewMetrics(d.metrics.Registerer())
	}
	d.metrics.Watch(metrics.State{
		Leaks: d.collector.Leaks, Store: d.store, Stuck: d.triggers.Stuck, Rules: d.ruleMetrics, Problems: d.problems,
		Cuts: d.recorder.Memory.Cuts, DroppedLogs: sink.dropped.Load,
		Open: d.history.Open, Webhooks: d.webhookMetrics,
	})
	d.apply(s)

	err = d.serve(ctx, s, sockets, closeHost, hangups)
	d.history.Spill()
	if err := d.store.Close(); err != nil {
		log.Error("the store was left as it was", "unwritten", d.store.Stats().Backlog, "spool", spool, "error", err)
	}
	log.Info("stopped")
	return err
}

func (d *daemon) serve(ctx context.Context, s *settings, sockets []socket, closeHost func(), hangups <-chan os.Signal) error {
	life, stop := context.WithCancel(ctx)
	defer stop()
	api := server.New(life, server.Parts{
		Config: d.config.Load, Recorder: d.recorder, Alerts: d.alerts, Store: d.store, Triggers: d.triggers, Metrics: d.metrics,
		Leaks: d.collector.Leaks, Health: d.health, Log: d.log.Named("audit"), Group: s.group, Certificates: &d.certs,
		History: d.history, Blind: d.blind, Status: d.status,
	})
	var (
		tasks   sync.WaitGroup
		servers []*http.Server
		failed  = make(chan error, len(sockets))
	)
	for _, socket := range sockets {
		srv, listener := socket.server(api, &d.certs)
		servers = append(servers, srv)
		tasks.Go(func() { failed <- srv.Serve(listener) })
		d.log.Info("listening", "for", socket.role, "address", socket.Addr())
	}
	tasks.Go(func() {
		defer closeHost()
		d.history.AwaitLoad()
		d.monitor.Run(life)
	})
	tasks.Go(func() { d.runScans(life) })
	tasks.Go(func() { d.captures.Run(life, capturesAtOnce, d.nextEpisodeCapture, d.triggers.Next) })
	tasks.Go(func() { d.history.Run(life) })
	tasks.Go(func() { d.webhook.Run(life) })
	tasks.Go(func() { d.reloadLoop(life, hangups) })
	tasks.Go(func() { d.watchdogLoop(life) })
	if s.Ship.Enabled() {
		host, _ := os.Hostname()
		options := ship.Options{
			Store: d.store, StateDir: s.StateDir, Host: host, Log: d.log.Named("ship"), Metrics: d.shipping,
			Memory: d.recorder.Memory,
		}
		tasks.Go(func() { ship.Run(life, s.Ship, options) })
		tasks.Go(func() { ship.RunEpisodes(life, s.Ship, options, d.history) })
	}
	d.log.Info("ready", "version", version.String(), "state_dir", s.StateDir, "rules", len(s.Rules))
	d.notify(sd.SdNotifyReady)

	var err error
	select {
	case <-life.Done():
	case err = <-failed:
	}
	d.notify(sd.SdNotifyStopping)
	stop()
	grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), stopTimeout)
	defer cancel()
	for _, srv := range servers {
		tasks.Go(func() {
			if errors.Is(srv.Shutdown(grace), context.DeadlineExceeded) {
				_ = srv.Close()
			}
		})
	}
	// A task may be stuck on a disk. It is then left behind, and may still need the collector.
	go func() { tasks.Wait(); cancel() }()
	if <-grace.Done(); errors.Is(grace.Err(), context.Canceled) {
		d.collector.Close()
	}
	return err
}

func retention(c config.Store) store.Retention {
	return store.Retention{MaxBytes: c.MaxSize.Bytes, MaxBundles: c.MaxBundles, MaxAge: c.MaxAge.Duration}
}
