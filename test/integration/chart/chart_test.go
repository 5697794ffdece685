//go:build integration

// Package chart_test installs the chart with real Helm on a real API server. No pod runs: `make test-kubernetes`
// does that.
package chart_test

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"go.yaml.in/yaml/v3"

	"github.com/procwitness/procwitness/internal/service/config"
	dl "github.com/procwitness/procwitness/test/daemonlab"
	"github.com/procwitness/procwitness/test/kubelab"
	"github.com/procwitness/procwitness/test/lab"
)

var chart = filepath.Join(lab.Root(), "charts", "procwitness")

const (
	core       = "/api/v1/namespaces/procwitness/"
	daemonSet  = "/apis/apps/v1/namespaces/procwitness/daemonsets/procwitness"
	podMonitor = "/apis/monitoring.coreos.com/v1/namespaces/procwitness/podmonitors/procwitness"
	alertRules = "/apis/monitoring.coreos.com/v1/namespaces/procwitness/prometheusrules/procwitness"
)

type metadata struct {
	Labels      map[string]string `json:"labels"`
	Annotations map[string]string `json:"annotations"`
}

type template struct {
	Metadata metadata       `json:"metadata"`
	Spec     jsontext.Value `json:"spec"`
}

type withSpec[T any] struct {
	Metadata metadata `json:"metadata"`
	Spec     T        `json:"spec"`
}

// install returns the pod's template and the daemon's config. The server judges a DaemonSet less strictly than its
// pods, so it is given a pod too.
func install(t *testing.T, c *kubelab.Cluster, values string) (template, *config.Config) {
	t.Helper()
	c.Helm(t, "upgrade", "--install", "--reset-values", "-n", "procwitness", "procwitness", chart, "-f", c.Write(t, "values.yaml", values))
	pod := kubelab.Get[withSpec[struct {
		Template template `json:"template"`
	}]](t, c, daemonSet).Spec.Template
	dl.Must(t, c.Create(core+"pods", fmt.Sprintf(`{"apiVersion": "v1", "kind": "Pod", "metadata": {"generateName": "p"}, "spec": %s}`, pod.Spec)))
	files := kubelab.Get[struct {
		Data map[string]string `json:"data"`
	}](t, c, core+"configmaps/procwitness").Data
	parsed, err := config.Parse("/etc/procwitness/config.toml", []byte(files["config.toml"]))
	dl.Must(t, err)
	return pod, parsed
}

func TestTheChartOnARealAPIServer(t *testing.T) {
	c := kubelab.Start(t)
	dl.Must(t, c.Create("/api/v1/namespaces", `
metadata: {name: procwitness, labels: {pod-security.kubernetes.io/enforce: privileged}}`))
	dl.Must(t, c.Create(core+"serviceaccounts", "metadata: {name: default}")) // no controller runs to make it
	c.Helm(t, "lint", "--strict", chart)

	t.Run("the defaults open no port, and hold no token", func(t *testing.T) {
		pod, daemon := install(t, c, "")
		spec := string(pod.Spec)
		if daemon.Metrics.Listen+daemon.TLS.Listen != "" || strings.Contains(spec, `"ports"`) ||
			!strings.Contains(spec, `"automountServiceAccountToken":false`) || strings.Count(spec, `"hostPath"`) != 1 {
			t.Errorf("%+v\n%s", daemon, spec)
		}
	})
	t.Run("metrics need no operator", func(t *testing.T) {
		if _, daemon := install(t, c, "metrics: {enabled: true}"); daemon.Metrics.Listen != ":9716" {
			t.Errorf("it listens on %q", daemon.Metrics.Listen)
		}
	})
	t.Run("every value arrives", func(t *testing.T) { testValues(t, c) })
	t.Run("the operator's kinds are used once they exist", func(t *testing.T) { testOperator(t, c) })
	t.Run("bad values are named", func(t *testing.T) {
		for set, want := range map[string]string{
			"metric.enabled=true": "metric", "metrics.port=80": "port", "stateDir=var": "stateDir", "image.digest=1a": "digest",
			"config.log_level=debug": "config", "config=[metrics]": "metrics.enabled", "podMonitor.enabled=true": "metrics.enabled",
		} {
			if got := c.TryHelm(t, "template", chart, "--set", set); got.Code == 0 || !strings.Contains(got.Stderr, want) {
				t.Errorf("%s: exit %d: %s", set, got.Code, got.Stderr)
			}
		}
	})
	t.Run("before Kubernetes 1.30, AppArmor is an annotation", func(t *testing.T) {
		old := c.Helm(t, "template", chart, "--kube-version", "1.29.3-eks-1")
		if strings.Contains(old, "appArmorProfile") || !strings.Contains(old, "kubernetes.io/procwitness: unconfined") {
			t.Error(old)
		}
	})
}

func testValues(t *testing.T, c *kubelab.Cluster) {
	before, _ := install(t, c, "")
	digest := "sha256:" + strings.Repeat("a", 64)
	pod, daemon := install(t, c, `
image: {repository: "example.com:5000/a/procwitness", digest: `+digest+`}
imagePullSecrets: [{name: pull-key}]
config: |
  [collect]
  leak_budget = 8
  [[rule]]
  name = "quoted"
  when = '.name == "{{ a }} <&> é"'
secretName: tls-files
stateDir: /data/evidence
metrics: {enabled: true, port: 19000}
updateStrategy: {type: OnDelete}
livenessProbe: null
tolerations: [{key: sick-node, operator: Exists}]
affinity: {nodeAffinity: {preferredDuringSchedulingIgnoredDuringExecution: [{weight: 77, preference: {}}]}}
podLabels: {team: sre}
podAnnotations: {note: kept}
extraEnv: [{name: HTTPS_PROXY, value: none}]
extraVolumes: [{name: debug, hostPath: {path: /usr/lib/debug}}]
extraVolumeMounts: [{name: debug, mountPath: /usr/lib/debug, readOnly: true}]
`)
	for _, want := range []string{
		"a/procwitness@" + digest, "pull-key", "tls-files", "/data/evidence", `"containerPort":19000`, "sick-node", `"weight":77`,
		"HTTPS_PROXY", `"mountPath":"/usr/lib/debug"`,
	} {
		if !strings.Contains(string(pod.Spec), want) {
			t.Errorf("the pod lacks %s: %s", want, pod.Spec)
		}
	}
	if daemon.Collect.LeakBudget != 8 || daemon.Metrics.Listen != ":19000" || *daemon.RuleTables[0].When != `.name == "{{ a }} <&> é"` {
		t.Errorf("%+v", daemon)
	}
	const checksum = "checksum/config" // a new one makes the DaemonSet replace its pods
	if m := pod.Metadata; m.Labels["team"] != "sre" || m.Annotations["note"] != "kept" ||
		m.Annotations[checksum] == before.Metadata.Annotations[checksum] || strings.Contains(string(pod.Spec), "livenessProbe") {
		t.Errorf("%+v\n%s", m, pod.Spec)
	}
}

type ruleFile struct {
	Groups []struct {
		Name  string
		Rules []struct {
			Alert, Expr, For    string
			Labels, Annotations map[string]string
		}
	}
}

func testOperator(t *testing.T, c *kubelab.Cluster) {
	for _, kind := range []string{"podmonitors", "prometheusrules"} {
		definition, err := os.ReadFile(filepath.Join(lab.Root(), ".cache/integration/crds/monitoring.coreos.com_"+kind+".yaml"))
		if err != nil {
			lab.Skip(t, "needs the operator's definitions, from make integration-tools")
		}
		dl.Must(t, c.Create("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", string(definition)))
		c.Await(t, kind+" are known", func() bool { return strings.Contains(c.Text("/apis/monitoring.coreos.com/v1"), kind) })
	}
	if install(t, c, ""); c.Has(podMonitor) || c.Has(alertRules) {
		t.Error("without metrics there is something to scrape or to alert on")
	}

	pod, _ := install(t, c, "{metrics: {enabled: true}, podMonitor: {labels: {release: prometheus}}}")
	monitor := kubelab.Get[withSpec[struct {
		Selector struct {
			MatchLabels map[string]string `json:"matchLabels"`
		} `json:"selector"`
		Endpoints []struct {
			Port string `json:"port"`
		} `json:"podMetricsEndpoints"`
	}]](t, c, podMonitor)
	for label, value := range monitor.Spec.Selector.MatchLabels {
		if pod.Metadata.Labels[label] != value {
			t.Errorf("the PodMonitor wants %s=%s, and the pod has %v", label, value, pod.Metadata.Labels)
		}
	}
	port := fmt.Sprintf(`"ports":[{"name":%q`, monitor.Spec.Endpoints[0].Port)
	if len(monitor.Spec.Selector.MatchLabels) == 0 || monitor.Metadata.Labels["release"] != "prometheus" || !strings.Contains(string(pod.Spec), port) {
		t.Errorf("%+v\n%s", monitor, pod.Spec)
	}

	var shipped, installed ruleFile
	source, err := os.ReadFile(filepath.Join(lab.Root(), "contrib", "prometheus", "alerts.yml"))
	dl.Must(t, err)
	dl.Must(t, yaml.Unmarshal(source, &shipped))
	spec := kubelab.Get[withSpec[jsontext.Value]](t, c, alertRules).Spec
	dl.Must(t, json.Unmarshal(spec, &installed, json.MatchCaseInsensitiveNames(true)))
	if len(shipped.Groups) == 0 || !reflect.DeepEqual(shipped, installed) {
		t.Errorf("the cluster has other rules than contrib: %s", spec)
	}

	if install(t, c, "{metrics: {enabled: true}, prometheusRule: {enabled: false}}"); !c.Has(podMonitor) || c.Has(alertRules) {
		t.Error("the rules cannot be switched off alone")
	}
}
