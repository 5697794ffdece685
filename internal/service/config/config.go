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
	Socket     string `toml:"socket"`      // † The path of the API's socket, by default `api.sock` in the runtime directory. It is ignored if systemd passes a socket
	StateDir   string `toml:"state_dir"`   // † The directory for bundles, episodes and the host key, by default `/var/lib/procwitness`
	RuntimeDir string `toml:"runtime_dir"` // † The directory for the leak budget and the spool, by default `/run/procwitness`. Keep it on tmpfs
	LogLevel   string `toml:"log_level"`   // One of `debug`, `info`, `warn` and `error`. The last two leave out the audit lines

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
	Group       string   `toml:"group"`        // † The group that may use the socket, or `""` for none. Under systemd, also set `SocketGroup=` in the socket unit
	AllowPtrace bool     `toml:"allow_ptrace"` // Whether clients may ask for ptrace. Rules and alerts never use it
	Concurrency int      `toml:"concurrency"`  // † How many collections may run at once. Those for rules and episodes are not counted
	Queue       int      `toml:"queue"`        // † How many more collections may wait for their turn
	MaxTimeout  Duration `toml:"max_timeout"`  // The longest timeout that a client may ask for
}

// Collect holds the defaults of every collection.
type Collect struct {
	Timeout        Duration `toml:"timeout"`         // The deadline for a scan, for a collection by a rule or an alert, and for a request that sets none
	SurfaceTimeout Duration `toml:"surface_timeout"` // How long one read may go without progress before it is given up
	Engine         string   `toml:"engine"`          // How threads are read: `auto`, `ebpf` or `procfs`
	LeakBudget     int      `toml:"leak_budget"`     // † How many helper processes may exist at once, counting those that have leaked

	FullCommandLines bool `toml:"full_command_lines"` // Whether to keep whole command lines, and remove only the known forms of secrets. A client cannot turn this on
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
	MaxSize    Size     `toml:"max_size"`    // How much disk space the bundles may take
	MaxAge     Duration `toml:"max_age"`     // How long a bundle is kept, counting only the time that the host is up. `"0"` sets no limit
	MaxBundles int      `toml:"max_bundles"` // How many bundles are kept. The index takes about 1 KiB of memory for each
}

// Scan paces the triggers.
type Scan struct {
	Interval          Duration `toml:"interval"`            // The pause between two scans of the threads. The rules are tested at each scan
	CapturesPerMinute int      `toml:"captures_per_minute"` // How many processes each rule may capture in a minute
}

// Episodes is the watch for root causes, and its history.
type Episodes struct {
	Enabled  bool     `toml:"enabled"`  // Whether the daemon looks for root causes, and records them as episodes
	Interval Duration `toml:"interval"` // The time between two passes over the host. Where passes are costly, the daemon stretches it to as much as 10 s
	// Capture is never nil once the file has been checked.
	Capture           *bool    `toml:"capture"`             // Whether a bundle is stored for each episode. The default is `true`, unless the built-in rule is turned off
	For               Duration `toml:"for"`                 // How long a cause must last before its bundle is stored
	CapturesPerMinute int      `toml:"captures_per_minute"` // How many episodes may be captured in a minute. The rest wait their turn
	MaxEpisodes       int      `toml:"max_episodes"`        // How many episodes the history keeps
	Webhook           string   `toml:"webhook"`             // A URL that gets a POST when an episode has lasted 5 s, and another when that episode ends
}

// Rule is a [[rule]] table as written. A nil field was left out.
type Rule struct {
	Name     string    `toml:"name"`     // Required. The rule's name may have letters, digits, `.`, `-` and `_`
	States   *string   `toml:"states"`   // The state letters of the threads to test, or `"all"`. The default is `"D"`. Including `S` makes scans cost more
	When     *string   `toml:"when"`     // Required. A jq test of one thread, which says whether to capture its process
	Keep     *string   `toml:"keep"`     // A jq test of the diagnosis. If it is false, the bundle is not stored
	For      *Duration `toml:"for"`      // How long `when` must stay true before a capture. The default is `"30s"`
	Cooldown *Duration `toml:"cooldown"` // The least time between two captures of one process. The default is `"10m"`
	Enabled  *bool     `toml:"enabled"`  // Whether the rule runs. The default is `true`
}

// TLS is the optional TCP listener.
type TLS struct {
	Listen       string   `toml:"listen"`         // † The address on which to serve the API over mutual TLS
	CertFile     string   `toml:"cert_file"`      // The PEM file with the daemon's certificate
	KeyFile      string   `toml:"key_file"`       // The PEM file with that certificate's private key
	ClientCAFile string   `toml:"client_ca_file"` // The PEM file with the certificate authorities that sign the clients' certificates
	AllowRead    []string `toml:"allow_read"`     // The names of the clients that may read bundles, episodes and the status
	AllowCollect []string `toml:"allow_collect"`  // The names of the clients that may start a collection, or send alerts
}

// Metrics is the optional listener that serves only /metrics.
type Metrics struct {
	Listen string `toml:"listen"` // † An address that serves only `/metrics`, without authentication
}

// Alertmanager names the labels of an alert that choose a host and a target on it.
type Alertmanager struct {
	HostLabel   string   `toml:"host_label"`   // The label of an alert that names its host. To ignore this label or any below, set it to `""`
	Hosts       []string `toml:"hosts"`        // Other names and addresses of this host. An alert that has a PID, a unit or a cgroup matches an address only if it is listed here
	PIDLabel    string   `toml:"pid_label"`    // The label that holds a PID
	UnitLabel   string   `toml:"unit_label"`   // The label that names a systemd unit. For node_exporter, set it to `"name"`
	CgroupLabel string   `toml:"cgroup_label"` // The label that names a cgroup. For cAdvisor, set it to `"id"`

	NodeLabel      string `toml:"node_label"`      // The label that names a Kubernetes node
	NamespaceLabel string `toml:"namespace_label"` // The label that names a pod's namespace
	PodLabel       string `toml:"pod_label"`       // The label that names a pod
	ContainerLabel string `toml:"container_label"` // The label that names a container of that pod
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
