package alert

import (
	"errors"
	"net"
	"reflect"
	"strings"
	"testing"

	"github.com/procwitness/procwitness/client"
	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/service/config"
)

func TestLabelsChooseATarget(t *testing.T) {
	names := config.Alertmanager{
		HostLabel: "instance", PIDLabel: "pid", UnitLabel: "unit",
		NodeLabel: "node", NamespaceLabel: "namespace", PodLabel: "pod", ContainerLabel: "container",
	}
	here := place{hostname: "host1", node: "worker-3", pid: 9, containers: func() ([]evidence.Container, string, error) {
		return []evidence.Container{
			{Pod: "shop/db-0", Name: "pg", PIDs: []int{7}}, {Pod: "ops/procwitness-x", PIDs: []int{9}},
			{Pod: "ops/kps-node-exporter-a"}, {Pod: "ops/kube-state-metrics-a"}, {Pod: "ops/dcgm-exporter-a"},
		}, "", nil
	}}
	here.addresses = func() ([]net.Addr, error) {
		return []net.Addr{&net.IPNet{IP: net.IPv4(127, 0, 0, 1)}, &net.IPNet{IP: net.IPv4(192, 0, 2, 3)}, &net.IPNet{IP: net.ParseIP("2001:db8::3")}}, nil
	}
	firing := func(labels string) alert {
		a := alert{Status: "firing", Labels: map[string]string{}}
		for pair := range strings.FieldsSeq(labels) {
			name, value, _ := strings.Cut(pair, "=")
			a.Labels[name] = value
		}
		return a
	}
	pod, triage, ignored := client.Request{Pod: "shop/db-0"}, client.Request{Triage: true}, client.Request{}
	for labels, want := range map[string]client.Request{
		"instance=10.1.0.7:8080 namespace=shop pod=db-0 container=kube-state-metrics": pod,
		"namespace=ops pod=exporter exported_namespace=shop exported_pod=db-0":        pod,
		"node=worker-3 namespace=shop pod=db-0 container=pg":                          {Pod: "shop/db-0", Container: "pg"},
		"node=worker-3 namespace=shop pod=gone":                                       {Pod: "shop/gone"},
		"namespace=shop pod=gone":                                                     ignored,
		"pod=db-0":                                                                    ignored,
		"instance=host1 node=worker-4 namespace=shop pod=db-0":                        ignored,
		"node=host1 namespace=shop pod=db-0":                                          ignored,
		"node=worker-4 pid=7":                                                         ignored,
		"instance=host2 unit=db namespace=shop pod=db-0":                              ignored,
		"instance=10.1.0.3:9100 node=worker-3 unit=db namespace=ops pod=exporter":     {Unit: "db"},
		"instance=host1:9100 node=rabbit@host1 unit=rabbitmq":                         {Unit: "rabbitmq"},
		"node=worker-3":                   {Triage: true},
		"namespace=ops pod=procwitness-x": {Triage: true},

		"job=node instance=host1:9100":           triage,
		"job=node instance=192.0.2.3:9100":       triage,
		"job=node instance=[2001:db8::3]:9100":   triage,
		"job=node instance=host2:9100":           ignored,
		"job=node instance=192.0.2.4:9100":       ignored,
		"job=node instance=127.0.0.1:9100":       ignored,
		"job=node instance=192.0.2.3:9100 pid=7": ignored,
		"job=node":                               ignored,

		"job=ksm node=worker-3 namespace=ops pod=kube-state-metrics-a":                                           triage,
		"job=ksm node=worker-3 namespace=ops pod=kube-state-metrics-elsewhere":                                   triage,
		"job=ksm node=worker-4 namespace=ops pod=kube-state-metrics-a":                                           ignored,
		"job=ksm node=worker-4 exported_node=worker-3 namespace=ops pod=unheard-of":                              triage,
		"job=ksm node=worker-3 namespace=shop pod=gone uid=1f":                                                   {Pod: "shop/gone"},
		"job=ksm node=worker-3 namespace=ops pod=kube-state-metrics-a exported_namespace=shop exported_pod=db-0": pod,
		"job=gpu node=worker-3 namespace=ops pod=dcgm-exporter-a":                                                triage,
		"job=postgres-exporter node=worker-3 namespace=shop pod=db-0":                                            pod,
		"job=node instance=192.0.2.3:9100 namespace=ops pod=kps-node-exporter-a":                                 triage,
		"job=node instance=worker-3 namespace=ops pod=kps-node-exporter-unlisted":                                triage,
		"job=node instance=192.0.2.4:9100 namespace=ops pod=kps-node-exporter-b":                                 ignored,
	} {
		if got, err := firing(labels).target(names, here); !reflect.DeepEqual(got.JSON(), want) || (err != nil) != reflect.DeepEqual(want, ignored) {
			t.Errorf("%s: got %+v, %v", labels, got.JSON(), err)
		}
	}
	here.containers = func() ([]evidence.Container, string, error) { return nil, "", errors.New("no helper") }
	if _, err := firing("namespace=shop pod=db-0").target(names, here); !errors.Is(err, errUnlisted) {
		t.Errorf("an alert is lost when the pods cannot be listed: %v", err)
	}
}
