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

// Config is the whole configuration. `make docs` turns the comment after each key into docs/reference/config.md,
// where † marks a key that only a restart changes.
type Config struct {
	Socket     string `toml:"socket"`      // † By default `api.sock` in the runtime directory. Unused if systemd passes it
	StateDir   string `toml:"state_dir"`   // † The store and the host key; by default `/var/lib/procwitness`
	RuntimeDir string `toml:"runtime_dir"` // † The leak budget; by default `/run/procwitness`. Keep it in memory
	LogLevel   string `toml:"log_level"`   // `debug`, `info`, `warn` or `error`. Above `info` there is no audit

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

	// NeverFire holds the faults of rules that can never fire. They fail a check, and do not keep a daemon from running.
	NeverFire error `toml:"-"`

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
	Group       string   `toml:"group"`        // † Who may use the socket; `""` for none. Also set `SocketGroup=`
	AllowPtrace bool     `toml:"allow_ptrace"` // Whether clients may ask for ptrace. Rules and alerts never do
	Concurrency int      `toml:"concurrency"`  // † Collections at once. Rules and episodes have their own slots
	Queue       int      `toml:"queue"`        // † Collections that may wait
	MaxTimeout  Duration `toml:"max_timeout"`  // The longest timeout that a client may ask for
}

// Collect holds the defaults of every collection.
type Collect struct {
	Timeout        Duration `toml:"timeout"`         // For scans, rules, alerts, and requests that set none
	SurfaceTimeout Duration `toml:"surface_timeout"` // How long one read may make no progress
	Engine         string   `toml:"engine"`          // `auto`, `ebpf` or `procfs`
	LeakBudget     int      `toml:"leak_budget"`     // † Helpers that may exist at once, live or leaked

	FullCommandLines bool `toml:"full_command_lines"` // Remove only the known forms of secrets. No client can ask for it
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
	MaxSize    Size     `toml:"max_size"`    // Disk space for bundles
	MaxAge     Duration `toml:"max_age"`     // Counted in uptime; `"0"` sets no limit
	MaxBundles int      `toml:"max_bundles"` // Each takes about 1 KiB of memory
}

// Scan paces the triggers.
type Scan struct {
	Interval          Duration `toml:"interval"`            // The pause between scans for the rules
	CapturesPerMinute int      `toml:"captures_per_minute"` // The rate cap of each rule
}

// Episodes is the watch for root causes, and its history.
type Episodes struct {
	Enabled  bool     `toml:"enabled"`  // Whether to look for root causes
	Interval Duration `toml:"interval"` // The time between passes over the host; up to 10 s where they are costly
	// Capture is never nil once the file has been checked.
	Capture           *bool    `toml:"capture"`             // By default on, unless the built-in rule is off
	For               Duration `toml:"for"`                 // How long a cause lasts before it is captured
	CapturesPerMinute int      `toml:"captures_per_minute"` // Captures over this cap wait
	MaxEpisodes       int      `toml:"max_episodes"`        // The length of the history
	Webhook           string   `toml:"webhook"`             // A URL that is told of the start and end of each episode that lasts 5 s
}

// Rule is a [[rule]] table as written. A nil field was left out.
type Rule struct {
	Name     string    `toml:"name"`     // Required: letters, digits, `.`, `-` and `_`
	States   *string   `toml:"states"`   // The state letters that it sees, by default `"D"`; or `"all"`. `S` costs more
	When     *string   `toml:"when"`     // Required: a jq test of a thread
	Keep     *string   `toml:"keep"`     // A jq test of the diagnosis. If it is false, the bundle is thrown away
	For      *Duration `toml:"for"`      // How long `when` must hold; by default `"30s"`
	Cooldown *Duration `toml:"cooldown"` // The least time between captures of one process; by default `"10m"`
	Enabled  *bool     `toml:"enabled"`  // By default `true`
}

// TLS is the optional TCP listener.
type TLS struct {
	Listen       string   `toml:"listen"`         // † An address for the API over mutual TLS
	CertFile     string   `toml:"cert_file"`      // The daemon's certificate, in PEM
	KeyFile      string   `toml:"key_file"`       // Its key
	ClientCAFile string   `toml:"client_ca_file"` // The authorities of client certificates
	AllowRead    []string `toml:"allow_read"`     // Client names that may read
	AllowCollect []string `toml:"allow_collect"`  // Client names that may collect
}

// Metrics is the optional listener that serves only /metrics.
type Metrics struct {
	Listen string `toml:"listen"` // † An address that serves only `/metrics`, without authentication
}

// Alertmanager names the labels of an alert that choose a host and a target on it.
type Alertmanager struct {
	HostLabel   string   `toml:"host_label"`   // The label that names a host. `""` turns any label off
	Hosts       []string `toml:"hosts"`        // More names of this host. For a PID, a unit or a cgroup, addresses count only if listed
	PIDLabel    string   `toml:"pid_label"`    // Names a process
	UnitLabel   string   `toml:"unit_label"`   // Names a unit; node_exporter uses `name`
	CgroupLabel string   `toml:"cgroup_label"` // Names a cgroup; cAdvisor uses `id`

	NodeLabel      string `toml:"node_label"`      // Names a Kubernetes node
	NamespaceLabel string `toml:"namespace_label"` // Names a pod's namespace
	PodLabel       string `toml:"pod_label"`       // Names a pod
	ContainerLabel string `toml:"container_label"` // Names a container in it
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
			Enabled: true, Interval: Duration{time.Second}, For: Duration{2 * time.Second}, CapturesPerMinute: 20, MaxEpisodes: 2000,
		},
		Alertmanager: Alertmanager{
			HostLabel: "instance", PIDLabel: "pid", UnitLabel: "unit", CgroupLabel: "cgroup",
			NodeLabel: "node", NamespaceLabel: "namespace", PodLabel: "pod", ContainerLabel: "container",
		},
	}
}
