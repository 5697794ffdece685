package config

import (
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"
)

func parse(t *testing.T, text string) *Config {
	t.Helper()
	c, err := Parse("/etc/p/c.toml", []byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return c
}

// meaning is a config without what tells two files of the same meaning apart.
func meaning(c *Config) (Config, []string) {
	var rules []string
	for _, r := range c.Rules {
		rules = append(rules, strings.Join([]string{r.Name, r.States, r.When.String(), r.Keep.String(), r.For.String(), r.Cooldown.String()}, "|"))
	}
	plain := *c
	plain.Rules, plain.RuleTables, plain.places = nil, nil, nil
	return plain, rules
}

func sameMeaning(t *testing.T, got, want *Config) {
	t.Helper()
	gotPlain, gotRules := meaning(got)
	wantPlain, wantRules := meaning(want)
	if !reflect.DeepEqual(gotPlain, wantPlain) || !reflect.DeepEqual(gotRules, wantRules) {
		t.Errorf("got  %+v %q\nwant %+v %q", gotPlain, gotRules, wantPlain, wantRules)
	}
}

func read(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func uncomment(text string) string {
	return regexp.MustCompile(`(?m)^#([a-z\[])`).ReplaceAllString(text, "$1")
}

func TestThePackagedFileShowsTheDefaultsAndWorkingExamples(t *testing.T) {
	file := read(t, "../../../systemd/config.toml")
	settings, _, _ := strings.Cut(file, "# ---- Examples")
	sameMeaning(t, parse(t, file), parse(t, ""))
	sameMeaning(t, parse(t, uncomment(settings)), parse(t, ""))
	if c := parse(t, uncomment(file)); len(c.Rules) != 4 || c.TLS.Listen == "" || !c.Ship.Enabled() {
		t.Errorf("the examples gave %+v", c)
	}
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	clean := "state_dir = \"/srv/é\"\n[store]\nmax_size = \"2GiB\"\n[[rule]]\nname = \"two\"\nwhen = '''\n.uid == 0\nand .kernel'''\n"
	crlf := strings.ReplaceAll(clean, "\n", "\r\n")
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(crlf)
	if err != nil {
		t.Fatal(err)
	}
	for name, text := range map[string]string{
		"BOM": "\ufeff" + clean, "CRLF": crlf, "both": "\ufeff" + crlf, "UTF-16": utf16,
		"no last newline": strings.TrimSpace(clean), "spaced size": strings.Replace(clean, "2GiB", "2 GiB", 1),
	} {
		t.Run(name, func(t *testing.T) { sameMeaning(t, parse(t, text), parse(t, clean)) })
	}
}

func TestTheBuiltinRuleCanBeChangedAndTurnedOff(t *testing.T) {
	rules := parse(t, "[[rule]]\nname = 'uninterruptible'\nfor = '2s'").Rules
	if len(rules) != 1 || rules[0].For != 2*time.Second || rules[0].When.String() != builtinWhen || !rules[0].Enabled {
		t.Errorf("changed: %+v", rules)
	}
	rules = parse(t, "[[rule]]\nname = 'mine'\nwhen = 'true'").Rules
	if len(rules) != 2 || rules[0].Name != builtinRule || rules[0].For != 30*time.Second {
		t.Errorf("beside another: %+v", rules)
	}
	if rules = parse(t, "[[rule]]\nname = 'uninterruptible'\nenabled = false").Rules; rules[0].Enabled {
		t.Error("it is still on")
	}
}

func TestValues(t *testing.T) {
	c := parse(t, "state_dir = 'state'\n[store]\nmax_age = '2w'\nmax_size = 5000000\n[scan]\ninterval = '1.5s'")
	if c.StateDir != "/etc/p/state" || c.Store.MaxAge.Duration != 14*day || c.Store.MaxSize.Bytes != 5e6 || c.Scan.Interval.Duration != 1500*time.Millisecond {
		t.Errorf("%+v", c)
	}
}

func TestAFaultNamesItsLineAndCause(t *testing.T) {
	const rule = "[[rule]]\nname = 'a'\nwhen = 'true'\n\n[[rule]]\nname = 'b'\n"
	for text, want := range map[string]string{
		"\r\n[store]\r\nmax_sise = '1GB'":        ":3: store.max_sise: unknown key; did you mean store.max_size?",
		"[scan]\nmax_size = '1GB'":               ":2: scan.max_size: unknown key; is it in the wrong table? There is store.max_size",
		"[[rules]]\nname = 'a'":                  ":1: rules: unknown key; did you mean rule?",
		rule + "wen = 'true'":                    ":7: rule.wen: unknown key; did you mean rule.when?",
		"[api]\nqueue = 30\n[[rule]]\nfor = 30":  `:4: rule[1].for: "30" is not a duration`,
		"[api]\nqueue = '4'":                     ":2: api.queue: must be a whole number",
		"[api]\nallow_ptrace = 'yes'":            ":2: api.allow_ptrace: must be true or false",
		"[api]\nconcurrency = 0":                 ":2: api.concurrency: is 0, and must be from 1 to 64",
		"[api]\nqueue = 1\nqueue = 2":            ":3: api.queue: key queue is already defined",
		"[scan]\ninterval = 5":                   `:2: scan.interval: "5" is not a duration`,
		"[scan]\ninterval = 5s":                  "go in quotes",
		"[scan]\ninterval = '-5s'":               `:2: scan.interval: "-5s" is not a duration`,
		"[store]\nmax_size = '1,5GB'":            `:2: store.max_size: "1,5GB" is not a size`,
		"log_level = “info”":                     "curly quotes",
		"log_level = 'loud'":                     `:1: log_level: is "loud"`,
		"[metrics]\nlisten = '9714'":             ":2: metrics.listen: is",
		"\n[tls]\nlisten = ':1'":                 ":2: tls.client_ca_file: is missing",
		"[tls]\nallow_read = ['a']":              ":1: tls.listen: is missing",
		"[tls]\nlisten=':1'\nallow_read = ['*']": ":3: tls.allow_read: takes exact names",
		"[tls]\nallow_read = 'a'":                ":2: tls.allow_read: must be a list",
		"[ship]\nbucket = 'b'":                   ":1: ship.endpoint: is missing",
		rule:                                     ":5: rule[2].when: is missing",
		rule + "when = '.state =='":              ":7: rule[2].when: it is not valid jq",
		rule + "when = '.stat == \"D\"'":         ":7: rule[2].when: there is no field .stat",
		rule + "when = '.state'":                 `:7: rule[2].when: on a sample record, it gave "D"`,
		rule + "when = 'true'\nkeep = '.state'":  ":8: rule[2].keep: there is no field .state",
		rule + "when = 'true'\nstates = 'd'":     ":8: rule[2].states: is",
		rule + "[[rule]]\nname = 'a'":            `:8: rule[3].name: an earlier rule is also named "a"`,
	} {
		if _, err := Parse("c.toml", []byte(text)); err == nil || !strings.Contains(err.Error(), want) || !strings.HasPrefix(err.Error(), "c.toml:") {
			t.Errorf("%q:\n got %v\nwant %s", text, err, want)
		}
	}
}

func TestANamedFileMustExistAndBeSmall(t *testing.T) {
	path := filepath.Join(t.TempDir(), "c.toml")
	if _, err := Load(path); err == nil || !strings.Contains(err.Error(), path) {
		t.Errorf("missing: %v", err)
	}
	if _, err := Load("/dev/zero"); err == nil || !strings.Contains(err.Error(), "too large") {
		t.Errorf("endless: %v", err)
	}
}

func FuzzParse(f *testing.F) {
	f.Add("a.b = 1\n[[rule]]\nname = 'x'\nfor = '1s'\n[store]\nmax_size = '1GB'\n")
	f.Add("rule = [{name = 'x', when = 'true'}]\ntls = {listen = ''}\n\"\" = 1")
	f.Fuzz(func(t *testing.T, text string) {
		if _, err := Parse("c.toml", []byte(text)); err != nil && !strings.HasPrefix(err.Error(), "c.toml") {
			t.Errorf("the error does not name the file: %v", err)
		}
	})
}
