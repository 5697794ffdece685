package alert

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/procwitness/procwitness/collector"
	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/request"
	"github.com/procwitness/procwitness/internal/service/config"
)

// errUnlisted marks an alert that must be sent again, as it is not known whether its pod is here.
var errUnlisted = errors.New("the pods of this host could not be listed")

// An exporter's pod labels the metrics that it serves about other things. Those of a nodeExporter are about its node.
var (
	exporter     = regexp.MustCompile(`exporter|kube-state-metrics|` + nodeExporter.String())
	nodeExporter = regexp.MustCompile(`node-exporter|node-problem-detector|cadvisor`)
)

// place is where the daemon runs.
type place struct {
	hostname string
	node     string // its name in Kubernetes, if that is known
	pid      int
	// addresses is called only for an alert that names neither a process nor a pod.
	addresses func() ([]net.Addr, error)
	// containers is called only for an alert about a pod. problem says why some may be missing.
	containers func() (list []evidence.Container, problem string, err error)
}

// label gives nothing for an unset name, which must not match a label that is named "".
func (a alert) label(name string) string {
	if name == "" {
		return ""
	}
	return a.Labels[name]
}

// kubeLabel prefers what a metric is about to what exported it: where both have a label, Prometheus keeps the
// exporter's under its name and renames the metric's.
func (a alert) kubeLabel(name string) string {
	if name == "" {
		return ""
	}
	return cmp.Or(a.Labels["exported_"+name], a.Labels[name])
}

// target returns what the labels choose on this host, or why they choose nothing.
func (a alert) target(labels config.Alertmanager, here place) (plan request.Plan, err error) {
	host, node := a.label(labels.HostLabel), a.kubeLabel(labels.NodeLabel)
	namespace, pod := a.kubeLabel(labels.NamespaceLabel), a.kubeLabel(labels.PodLabel)
	pid, unit, cgroup := a.label(labels.PIDLabel), a.label(labels.UnitLabel), a.label(labels.CgroupLabel)
	ofProcess, ofPod := pid+unit+cgroup != "", namespace != "" && pod != ""
	ourHost, ourNode := host != "" && here.isCalled(host, labels.Hosts), node != "" && here.isNode(node, labels.Hosts)
	// A triage blames nothing that the alert names, so an address that other hosts have too does no harm.
	ourHost = ourHost || !ofProcess && !ofPod && here.hasAddress(host)
	// Prometheus gives every metric the labels of the pod that it scraped. Only kube-state-metrics adds a pod's uid.
	mayBeScraped := a.Labels["job"]+host != "" && a.Labels["exported_"+labels.PodLabel]+a.Labels["uid"] == ""
	switch {
	case ourNode, ourHost && ofProcess: // outside Kubernetes "node" can mean anything, such as a NUMA node
	case node != "":
		return plan, fmt.Errorf("%s is %.100q, which is not NODE_NAME, this host's name or in alertmanager.hosts", labels.NodeLabel, node)
	case ofPod && !ofProcess: // the instance is whatever exported the metric, such as kube-state-metrics
	case host != "" && !ourHost:
		return plan, fmt.Errorf("%s is %.100q, which is neither this host's name nor in alertmanager.hosts", labels.HostLabel, host)
	}
	switch {
	case a.Status != "firing":
		return plan, errors.New("it is resolved")
	case pid != "":
		n, err := strconv.ParseInt(pid, 10, 32)
		if err != nil || n <= 0 {
			return plan, fmt.Errorf("%s is %.40q, which is not a PID", labels.PIDLabel, pid)
		}
		plan.PID = int(n)
	case unit != "":
		plan.Unit = unit
	case cgroup != "":
		plan.Cgroup = cgroup
	case !ofPod && (ourNode || ourHost), mayBeScraped && (ourNode && exporter.MatchString(pod) || ourHost && nodeExporter.MatchString(pod)):
		plan.Triage = true
	case ofPod:
		return here.podTarget(namespace, pod, a.kubeLabel(labels.ContainerLabel), ourNode, mayBeScraped)
	default:
		return plan, fmt.Errorf("it has none of the labels %q, %q, %q, %q, %q, and %q with %q",
			labels.PIDLabel, labels.UnitLabel, labels.CgroupLabel, labels.HostLabel, labels.NodeLabel, labels.PodLabel, labels.NamespaceLabel)
	}
	return plan, nil
}

// podTarget looks for a pod before anything is stored, as every node of a cluster may be sent its alert.
func (here place) podTarget(namespace, name, container string, ourNode, mayBeScraped bool) (plan request.Plan, err error) {
	pod := namespace + "/" + name
	running, problem, err := here.containers()
	if err != nil {
		return plan, fmt.Errorf("%w: %w", errUnlisted, err)
	}
	running = slices.DeleteFunc(slices.Clone(running), func(c evidence.Container) bool { return c.Pod != pod })
	switch {
	case len(running) == 0 && !ourNode && problem != "":
		return plan, fmt.Errorf("the pod %.200q is not known to run on this host: %s", pod, problem)
	case len(running) == 0 && !ourNode:
		return plan, fmt.Errorf("the pod %.200q does not run on this host", pod)
	case mayBeScraped && (len(running) == 0 || nodeExporter.MatchString(name)),
		slices.ContainsFunc(running, func(c evidence.Container) bool { return slices.Contains(c.PIDs, here.pid) }):
		// The pod only reports on this node: from another node, as its exporter, or as this daemon.
		plan.Triage = true
		return plan, nil
	}
	plan.Request = collector.Request{Pod: pod}
	// The label may be the exporter's, or name a container that has ended.
	if container != "" && slices.ContainsFunc(running, func(c evidence.Container) bool { return c.Name == container }) {
		plan.Container = container
	}
	return plan, nil
}

func (here place) isCalled(label string, others []string) bool {
	return isThisHost(label, here.hostname, others) || here.node != "" && isThisHost(label, here.node, nil)
}

// hasAddress leaves out loopback addresses, which name the host that Prometheus runs on.
func (here place) hasAddress(label string) bool {
	ip := net.ParseIP(withoutPort(label))
	if ip == nil || ip.IsLoopback() {
		return false
	}
	own, _ := here.addresses() // without them the answer says that the host is unknown
	return slices.ContainsFunc(own, func(addr net.Addr) bool {
		network, ok := addr.(*net.IPNet)
		return ok && network.IP.Equal(ip)
	})
}

func withoutPort(label string) string {
	if bare, _, err := net.SplitHostPort(label); err == nil {
		return bare
	}
	return label
}

// isNode goes by the node's name alone where that is known: the host name may be a pod's, or be shared by many nodes.
func (here place) isNode(label string, others []string) bool {
	if here.node == "" {
		return isThisHost(label, here.hostname, others)
	}
	same := func(name string) bool { return strings.EqualFold(name, label) }
	return same(here.node) || slices.ContainsFunc(others, same)
}

// isThisHost takes db1 and db1.example.com for one host, but not db1.eu.example.com and db1.us.example.com.
func isThisHost(label, hostname string, others []string) bool {
	host := strings.TrimSuffix(withoutPort(label), ".")
	short := func(name string) string {
		first, _, _ := strings.Cut(name, ".")
		return first
	}
	return strings.EqualFold(host, hostname) || strings.EqualFold(short(host), hostname) || strings.EqualFold(host, short(hostname)) ||
		slices.ContainsFunc(others, func(other string) bool { return strings.EqualFold(other, host) || strings.EqualFold(other, label) })
}
