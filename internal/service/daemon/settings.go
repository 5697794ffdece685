package daemon

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/procwitness/procwitness/collector"
	"github.com/procwitness/procwitness/internal/service/config"
	"github.com/procwitness/procwitness/internal/service/server"
)

// SocketName is the API's socket within the runtime directory.
const SocketName = "api.sock"

// certificatesEvery is how often the TLS files are read again without a SIGHUP.
const certificatesEvery = 10 * time.Second

// Flags are the command line. One that is set overrides the config file.
type Flags struct {
	Config, Socket, StateDir, RuntimeDir string
}

// settings are a config with its defaults filled in, and all that it refers to.
type settings struct {
	*config.Config
	group    *uint32
	material *server.Material
}

// Check reads all that a start or a reload would, changes nothing, and returns the config.
func Check(flags Flags) (*config.Config, error) {
	s, err := flags.load()
	if err != nil {
		return nil, err
	}
	return s.Config, s.NeverFire
}

func (f Flags) load() (*settings, error) {
	c, err := config.Load(f.Config)
	if err != nil {
		return nil, err
	}
	s := &settings{Config: c}
	c.RuntimeDir = cmp.Or(f.RuntimeDir, c.RuntimeDir, collector.DefaultRuntimeDir())
	c.Socket = cmp.Or(f.Socket, c.Socket, filepath.Join(c.RuntimeDir, SocketName))
	if c.StateDir = cmp.Or(f.StateDir, c.StateDir); c.StateDir == "" {
		if c.StateDir, err = defaultStateDir(); err != nil {
			return nil, fmt.Errorf("there is no default state directory, so give --state-dir: %w", err)
		}
	}
	if s.group, err = lookUpGroup(c.API.Group); err != nil {
		return nil, c.Fault("api.group", err)
	}
	if c.TLS.Listen != "" {
		if s.material, err = server.LoadMaterial(c); err != nil {
			return nil, err
		}
	}
	return s, nil
}

func defaultStateDir() (string, error) {
	if os.Geteuid() == 0 {
		return "/var/lib/procwitness", nil
	}
	if dir := os.Getenv("XDG_STATE_HOME"); filepath.IsAbs(dir) {
		return filepath.Join(dir, "procwitness"), nil
	}
	home, err := os.UserHomeDir()
	return filepath.Join(home, ".local", "state", "procwitness"), err
}

// lookUpGroup takes a number too, because a static binary knows only the groups of /etc/group.
func lookUpGroup(name string) (*uint32, error) {
	if name == "" {
		return nil, nil
	}
	number := name
	if group, err := user.LookupGroup(name); err == nil {
		number = group.Gid
	}
	gid, err := strconv.ParseUint(number, 10, 32)
	switch {
	case err == nil:
		return new(uint32(gid)), nil
	case name == config.DefaultGroup:
		return nil, nil
	}
	return nil, fmt.Errorf("/etc/group has no group %.80q; give the number of a group that comes from a directory service", name)
}

// apply puts into effect all that can change while the daemon runs.
func (d *daemon) apply(s *settings) {
	d.log.SetLevel(hclog.LevelFromString(s.LogLevel))
	d.store.SetRetention(retention(s.Store))
	d.triggers.Configure(s.Rules, s.Scan.CapturesPerMinute)
	d.history.SetLimit(s.Episodes.MaxEpisodes)
	d.episodes.Configure(policyOf(s.Config))
	if s.NeverFire != nil {
		d.log.Warn("some rules can never fire", "error", s.NeverFire)
	}
	if s.material != nil {
		d.certs.Use(s.material)
	}
	d.config.Store(s.Config)
}

// reloadLoop has a goroutine of its own because the files may be on a dead disk.
func (d *daemon) reloadLoop(ctx context.Context, hangups <-chan os.Signal) {
	var tick <-chan time.Time
	if d.config.Load().TLS.Listen != "" {
		tick = time.Tick(certificatesEvery)
	}
	for {
		select {
		case <-ctx.Done():
			return
		case <-hangups:
			d.reload()
		case <-tick:
			d.reloadCertificates()
		}
	}
}

func (d *daemon) reload() {
	s, err := d.flags.load()
	d.mu.Lock()
	d.reloadErr = err
	d.mu.Unlock()
	if err != nil {
		d.log.Error("the config was refused, and the old one stays", "error", err)
		return
	}
	if keys := keepFixed(s.Config, d.config.Load()); len(keys) > 0 {
		d.log.Warn("some changes need a restart", "keys", keys)
	}
	d.apply(s)
	d.monitor.Wake()
	d.log.Info("the config was reloaded", "rules", len(s.Rules))
}

// keepFixed undoes the changes that only a restart can make, and names them.
func keepFixed(next, now *config.Config) []string {
	if next.TLS.Listen == "" && now.TLS.Listen != "" {
		// The listener cannot go, but its lists are now empty, so it refuses everyone.
		next.TLS.CertFile, next.TLS.KeyFile, next.TLS.ClientCAFile = now.TLS.CertFile, now.TLS.KeyFile, now.TLS.ClientCAFile
	}
	return slices.Concat(
		keep("socket", &next.Socket, now.Socket),
		keep("state_dir", &next.StateDir, now.StateDir),
		keep("runtime_dir", &next.RuntimeDir, now.RuntimeDir),
		keep("api.group", &next.API.Group, now.API.Group),
		keep("api.concurrency", &next.API.Concurrency, now.API.Concurrency),
		keep("api.queue", &next.API.Queue, now.API.Queue),
		keep("collect.leak_budget", &next.Collect.LeakBudget, now.Collect.LeakBudget),
		keep("tls.listen", &next.TLS.Listen, now.TLS.Listen),
		keep("metrics.listen", &next.Metrics.Listen, now.Metrics.Listen),
		keep("ship", &next.Ship, now.Ship),
	)
}

func keep[T comparable](key string, next *T, now T) []string {
	if *next == now {
		return nil
	}
	*next = now
	return []string{key}
}

func (d *daemon) reloadCertificates() {
	material, err := server.LoadMaterial(d.config.Load())
	var problem error
	if err != nil {
		problem = fmt.Errorf("the certificates cannot be read, and the old ones stay: %w", err)
	} else if d.certs.Use(material) {
		d.log.Info("the certificates were reloaded")
	}
	problem = cmp.Or(problem, d.certs.Expired())
	d.mu.Lock()
	defer d.mu.Unlock()
	if problem != nil && (d.certificatesErr == nil || d.certificatesErr.Error() != problem.Error()) {
		d.log.Error(problem.Error())
	}
	d.certificatesErr = problem
}
