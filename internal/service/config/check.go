package config

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/procwitness/procwitness/collector"
	"github.com/procwitness/procwitness/internal/service/trigger"
)

const (
	maxRules    = 64
	maxRuleName = 64
)

func (c *Config) check(f *faults) {
	c.LogLevel = strings.ToLower(c.LogLevel) // the log itself prints capitals
	oneOf(f, "log_level", c.LogLevel, "debug", "info", "warn", "error")
	oneOf(f, "collect.engine", collector.Engine(c.Collect.Engine), collector.EngineAuto, collector.EngineEBPF, collector.EngineProcfs)
	within(f, "api.concurrency", c.API.Concurrency, 1, 64)
	within(f, "api.queue", c.API.Queue, 0, 128)
	within(f, "api.max_timeout", c.API.MaxTimeout.Duration, time.Second, time.Hour)
	within(f, "collect.timeout", c.Collect.Timeout.Duration, 100*time.Millisecond, max(c.API.MaxTimeout.Duration, time.Second))
	within(f, "collect.surface_timeout", c.Collect.SurfaceTimeout.Duration, 10*time.Millisecond, time.Hour)
	within(f, "collect.leak_budget", c.Collect.LeakBudget, 2, 256)
	within(f, "store.max_bundles", c.Store.MaxBundles, 1, 1_000_000)
	within(f, "scan.interval", c.Scan.Interval.Duration, 100*time.Millisecond, time.Hour)
	within(f, "scan.captures_per_minute", c.Scan.CapturesPerMinute, 1, 600)
	if c.Store.MaxSize.Bytes < 1_000_000 {
		f.add("store.max_size", `is %v, and must be at least "1MB"`, c.Store.MaxSize)
	}
	checkAddress(f, "metrics.listen", c.Metrics.Listen)
	c.TLS.check(f)
	c.Ship.Validate(func(key, cause string) { f.add("ship."+key, "%s", cause) })
	c.compileRules(f)
	c.checkEpisodes(f)
}

func (c *Config) checkEpisodes(f *faults) {
	e := &c.Episodes
	within(f, "episodes.interval", e.Interval.Duration, 100*time.Millisecond, time.Hour)
	within(f, "episodes.captures_per_minute", e.CapturesPerMinute, 1, 600)
	within(f, "episodes.max_episodes", e.MaxEpisodes, 1, 10_000)
	// The value is not repeated, as such a URL often holds a token.
	u, err := url.Parse(e.Webhook)
	if e.Webhook != "" && (err != nil || (u.Scheme != "https" && u.Scheme != "http") || u.Hostname() == "") {
		f.add("episodes.webhook", `must be a URL such as "https://hooks.example.com/procwitness"`)
	}
	// Whoever has turned the built-in rule off wants no captures but those of their own rules.
	if e.Capture == nil {
		e.Capture = new(slices.ContainsFunc(c.Rules, func(r trigger.Rule) bool { return r.Name == builtinRule && r.Enabled }))
	}
}

func oneOf[T ~string](f *faults, key string, value T, allowed ...T) {
	if !slices.Contains(allowed, value) {
		f.add(key, "is %.40q, and must be one of %q", value, allowed)
	}
}

func within[T cmp.Ordered](f *faults, key string, value, low, high T) {
	if value < low || value > high {
		f.add(key, "is %v, and must be from %v to %v", value, low, high)
	}
}

func checkAddress(f *faults, key, address string) {
	if address == "" {
		return
	}
	_, port, err := net.SplitHostPort(address)
	if err == nil {
		_, err = strconv.ParseUint(port, 10, 16)
	}
	if err != nil {
		f.add(key, `is %.80q, and must be an address such as "127.0.0.1:9714" or ":9714"`, address)
	}
}

func (t TLS) check(f *faults) {
	names := slices.Concat(t.AllowRead, t.AllowCollect)
	if t.Listen == "" {
		if t.CertFile+t.KeyFile+t.ClientCAFile != "" || len(names) > 0 {
			f.add("tls.listen", "is missing, so the rest of [tls] would do nothing")
		}
		return
	}
	checkAddress(f, "tls.listen", t.Listen)
	for _, file := range [][2]string{{"cert_file", t.CertFile}, {"key_file", t.KeyFile}, {"client_ca_file", t.ClientCAFile}} {
		if file[1] == "" {
			f.add("tls."+file[0], "is missing: the API is served over TCP only with mutual TLS")
		}
	}
	if len(names) == 0 {
		f.add("tls.allow_read", "is missing, and so is allow_collect: no client could do anything")
	}
	for key, list := range map[string][]string{"tls.allow_read": t.AllowRead, "tls.allow_collect": t.AllowCollect} {
		if slices.ContainsFunc(list, func(name string) bool { return name == "" || strings.Contains(name, "*") }) {
			f.add(key, "takes exact names, none empty and none with a wildcard")
		}
	}
}

func (c *Config) compileRules(f *faults) {
	if len(c.RuleTables) > maxRules {
		f.add(fmt.Sprintf("rule[%d]", maxRules+1), "there can be at most %d rules", maxRules)
		return
	}
	for i, table := range c.RuleTables {
		key := fmt.Sprintf("rule[%d].", i+1)
		if slices.ContainsFunc(c.Rules, func(r trigger.Rule) bool { return r.Name == table.Name }) {
			f.add(key+"name", "an earlier rule is also named %.80q", table.Name)
		}
		rule := table.compile(f, key)
		if at, err := rule.WhyNeverFires(); err != nil && rule.Enabled {
			neverFires := faults{path: f.path, keys: f.keys}
			neverFires.add(key+at, "%v", err)
			c.NeverFire = errors.Join(c.NeverFire, neverFires.list[0])
		}
		c.Rules = append(c.Rules, rule)
	}
	if !slices.ContainsFunc(c.Rules, func(r trigger.Rule) bool { return r.Name == builtinRule }) {
		c.Rules = slices.Insert(c.Rules, 0, Rule{Name: builtinRule}.compile(f, ""))
	}
}

func (t Rule) compile(f *faults, key string) trigger.Rule {
	r := trigger.Rule{
		Name: t.Name, States: or(t.States, "D"), Enabled: or(t.Enabled, true), Yields: t.Name == builtinRule,
		For: or(t.For, Duration{defaultFor}).Duration, Cooldown: or(t.Cooldown, Duration{defaultCooldown}).Duration,
	}
	const nameLetters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-."
	if r.Name == "" || len(r.Name) > maxRuleName || strings.Trim(r.Name, nameLetters) != "" {
		f.add(key+"name", "must be 1 to %d letters, digits, dots, hyphens or underscores", maxRuleName)
	}
	if r.States != "all" && (r.States == "" || strings.Trim(r.States, trigger.StateLetters) != "") {
		f.add(key+"states", `is %.40q, and must be "all" or some of the letters %s`, r.States, trigger.StateLetters)
	}
	var err error
	if t.When == nil && t.Name != builtinRule {
		f.add(key+"when", "is missing")
	} else if r.When, err = trigger.CompileWhen(or(t.When, builtinWhen)); err != nil {
		f.add(key+"when", "%v", err)
	}
	if t.Keep != nil {
		if r.Keep, err = trigger.CompileKeep(*t.Keep); err != nil {
			f.add(key+"keep", "%v", err)
		}
	}
	return r
}

func or[T any](set *T, fallback T) T {
	if set == nil {
		return fallback
	}
	return *set
}
