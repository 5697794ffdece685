// Package config reads the daemon's TOML file, and names the line and the cause of whatever is
// wrong with it.
//
// It imports the packages whose settings it holds, and starts nothing.
package config

import (
	"time"

	"github.com/procwitness/procwitness/collector"
	"github.com/procwitness/procwitness/internal/service/ship"
	"github.com/procwitness/procwitness/internal/service/trigger"
)

// DefaultPath is read if it exists and no other file is named.
const DefaultPath = "/etc/procwitness/config.toml"

// Config is the whole configuration. docs/daemon.md describes every key.
type Config struct {
	Socket     string `toml:"socket"`
	StateDir   string `toml:"state_dir"`
	RuntimeDir string `toml:"runtime_dir"`
	LogLevel   string `toml:"log_level"`

	API          API          `toml:"api"`
	Collect      Collect      `toml:"collect"`
	Store        Store        `toml:"store"`
	Scan         Scan         `toml:"scan"`
	Episodes     Episodes     `toml:"episodes"`
	RuleTables   []Rule       `toml:"rule"`
	TLS          TLS          `toml:"tls"`
	Metrics      Metrics      `toml:"metrics"`
	Alertmanager Alertmanager `toml:"alertmanager"`
	Ship         ship.Config  `toml:"ship"`

	// Rules are RuleTables compiled, with the built-in rule.
	Rules []trigger.Rule `toml:"-"`
	// Path is the file that was read, or "" if there was none.
	Path string `toml:"-"`

	// Futile holds the faults of rules that can never fire. They fail a check, and do not keep a daemon from running.
	Futile error `toml:"-"`

	places []place
}

// Fault blames a key for an error that shows only when its value is used.
func (c *Config) Fault(key string, err error) error {
	f := faults{path: c.Path, keys: c.places}
	f.add(key, "%v", err)
	return f.list[0]
}

// API limits what clients may ask for.
type API struct {
	Group       string   `toml:"group"`
	AllowPtrace bool     `toml:"allow_ptrace"`
	Concurrency int      `toml:"concurrency"`
	Queue       int      `toml:"queue"`
	MaxTimeout  Duration `toml:"max_timeout"`
}

// Collect holds the defaults of every collection.
type Collect struct {
	Timeout        Duration `toml:"timeout"`
	SurfaceTimeout Duration `toml:"surface_timeout"`
	Engine         string   `toml:"engine"`
	LeakBudget     int      `toml:"leak_budget"`

	FullCommandLines bool `toml:"full_command_lines"`
}

// Options are the defaults as the collector takes them.
func (c Collect) Options() collector.Options {
	return collector.Options{
		Timeout: c.Timeout.Duration, SurfaceTimeout: c.SurfaceTimeout.Duration, Engine: collector.Engine(c.Engine),
		FullCommandLines: c.FullCommandLines,
	}
}

// Store is the retention of bundles.
type Store struct {
	MaxSize    Size     `toml:"max_size"`
	MaxAge     Duration `toml:"max_age"`
	MaxBundles int      `toml:"max_bundles"`
}

// Scan paces the triggers.
type Scan struct {
	Interval          Duration `toml:"interval"`
	CapturesPerMinute int      `toml:"captures_per_minute"`
}

// Episodes is the watch for root causes, and its history.
type Episodes struct {
	Enabled  bool     `toml:"enabled"`
	Interval Duration `toml:"interval"`
	// Capture is never nil once the file has been checked.
	Capture           *bool    `toml:"capture"`
	For               Duration `toml:"for"`
	CapturesPerMinute int      `toml:"captures_per_minute"`
	MaxEpisodes       int      `toml:"max_episodes"`
	Webhook           string   `toml:"webhook"`
}

// Rule is a [[rule]] table as written. A nil field was left out.
type Rule struct {
	Name     string    `toml:"name"`
	States   *string   `toml:"states"`
	When     *string   `toml:"when"`
	Keep     *string   `toml:"keep"`
	For      *Duration `toml:"for"`
	Cooldown *Duration `toml:"cooldown"`
	Enabled  *bool     `toml:"enabled"`
}

// TLS is the optional TCP listener.
type TLS struct {
	Listen       string   `toml:"listen"`
	CertFile     string   `toml:"cert_file"`
	KeyFile      string   `toml:"key_file"`
	ClientCAFile string   `toml:"client_ca_file"`
	AllowRead    []string `toml:"allow_read"`
	AllowCollect []string `toml:"allow_collect"`
}

// Metrics is the optional listener that serves only /metrics.
type Metrics struct {
	Listen string `toml:"listen"`
}

// Alertmanager names the labels of an alert that choose a host and a target on it.
type Alertmanager struct {
	HostLabel   string   `toml:"host_label"`
	Hosts       []string `toml:"hosts"`
	PIDLabel    string   `toml:"pid_label"`
	UnitLabel   string   `toml:"unit_label"`
	CgroupLabel string   `toml:"cgroup_label"`

	NodeLabel      string `toml:"node_label"`
	NamespaceLabel string `toml:"namespace_label"`
	PodLabel       string `toml:"pod_label"`
	ContainerLabel string `toml:"container_label"`
}

// DefaultGroup may use the socket unless the file names another. It need not exist.
const DefaultGroup = "procwitness"

// The built-in rule. A table of the same name changes the keys that it sets.
const (
	builtinRule = "uninterruptible"
	builtinWhen = `.state == "D" and (.progressed | not)`
)

// Defaults of every rule.
const (
	defaultFor      = 30 * time.Second
	defaultCooldown = 10 * time.Minute
)

func defaults() *Config {
	return &Config{
		LogLevel: "info",
		API:      API{Group: DefaultGroup, Concurrency: 4, Queue: 16, MaxTimeout: Duration{2 * time.Minute}},
		Collect: Collect{
			Timeout: Duration{collector.DefaultTimeout}, SurfaceTimeout: Duration{collector.DefaultSurfaceTimeout},
			Engine: string(collector.EngineAuto), LeakBudget: collector.DefaultLeakBudget,
		},
		Store: Store{MaxSize: Size{1 << 30}, MaxAge: Duration{30 * day}, MaxBundles: 5000},
		Scan:  Scan{Interval: Duration{5 * time.Second}, CapturesPerMinute: 6},
		Episodes: Episodes{
			Enabled: true, Interval: Duration{10 * time.Second}, For: Duration{defaultFor}, CapturesPerMinute: 20, MaxEpisodes: 2000,
		},
		Alertmanager: Alertmanager{
			HostLabel: "instance", PIDLabel: "pid", UnitLabel: "unit", CgroupLabel: "cgroup",
			NodeLabel: "node", NamespaceLabel: "namespace", PodLabel: "pod", ContainerLabel: "container",
		},
	}
}
