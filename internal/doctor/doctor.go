// Package doctor finds out what works on this host by collecting its own process, and says how to
// mend what does not. It imports collector, and touches no other process.
package doctor

import (
	"context"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/procwitness/procwitness/collector"
	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/collectorinternal"
	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/internal/text"
)

// Check is one thing that works, or does not.
type Check struct {
	Name   string          `json:"name"`
	Status evidence.Status `json:"status"`
	Detail string          `json:"detail,omitzero"`
	Remedy string          `json:"remedy,omitzero"`
}

// Report is the result of all checks.
type Report struct {
	// CanCollect is false if not even the threads of a process can be listed.
	CanCollect bool    `json:"can_collect"`
	Checks     []Check `json:"checks"`
}

// A need is a surface that the doctor tries, and what to do when the kernel lacks it or refuses it.
type need struct{ name, surface, ifLacking, ifDenied string }

var needs = []need{
	{"helpers", observe.ThreadState, "", ""},
	{"kernel stacks", observe.KernelStack, "use a kernel with CONFIG_STACKTRACE", "CAP_SYS_ADMIN"},
	{"system calls", observe.Syscall, "use a kernel with CONFIG_HAVE_ARCH_TRACEHOOK", "CAP_SYS_PTRACE"},
	{"user stacks", observe.UserStack, "", "CAP_SYS_PTRACE"},
	{"binaries", observe.Exe, "", "CAP_SYS_PTRACE"},
	{"file locks", observe.Locks, "use a kernel with CONFIG_FILE_LOCKING", ""},
	{"cgroup counters", observe.CgroupCounters, "mount the cgroup filesystem at /sys/fs/cgroup", ""},
	{"pressure", observe.Pressure, "boot with psi=1", ""},
	{"kernel log", observe.KernelLog, "make /dev/kmsg available, or grant CAP_SYSLOG", "CAP_SYSLOG"},
}

const ifFailing = "see 'procwitness leaks', and whether the host is out of memory, PIDs or descriptors"

// Run makes every check.
func Run(ctx context.Context, config collector.Config) Report {
	c, err := collector.New(config)
	if err != nil {
		return Report{Checks: []Check{{"leak budget", evidence.StatusSelfError, text.Escape(err.Error()), "give a directory of your own, best on tmpfs, with --runtime-dir"}}}
	}
	defer c.Close()
	report := Report{Checks: []Check{checkBudget(c)}}
	// A connection is watched for a second, in which the other checks are made.
	checkedSockets := sync.OnceValue(func() Check { return checkSockets(ctx, c) })
	go checkedSockets()
	defer checkedSockets()
	self, err := collectorinternal.ReadOnce(ctx, c, collector.Request{PID: ownPID(), Options: collector.Options{Engine: collector.EngineProcfs}})
	if err != nil {
		report.Checks = append(report.Checks, Check{"/proc", evidence.StatusNotFound, text.Escape(err.Error()), "mount it: mount -t proc proc /proc"})
		return report
	}
	report.CanCollect = len(self.Threads) > 0
	for _, n := range needs {
		report.Checks = append(report.Checks, n.check(self))
	}
	ebpf, view := checkEBPF(ctx, c), checkView(ctx, c, self)
	report.Checks = append(report.Checks, ebpf, checkedSockets(), view, checkPtrace())
	return report
}

// ownPID is the number that /proc has for this process, which is not getpid's if it was mounted in
// another PID namespace.
func ownPID() int {
	pid := os.Getpid()
	if link, err := os.Readlink("/proc/self"); err == nil {
		_, _ = fmt.Sscan(link, &pid)
	}
	return pid
}

func (n need) check(b *evidence.Bundle) Check {
	i := slices.IndexFunc(b.Surfaces, func(s evidence.Surface) bool { return s.ID == n.surface })
	// The doctor's own threads wake all the time, so one stack is proof enough.
	if n.surface == observe.UserStack && slices.ContainsFunc(b.Threads, func(t evidence.Thread) bool { return t.UserStack != nil }) {
		return Check{Name: n.name, Status: evidence.StatusOK}
	}
	if i < 0 {
		return Check{n.name, evidence.StatusNotFound, b.Diagnosis.Summary, ""}
	}
	s := b.Surfaces[i]
	check := Check{Name: n.name, Status: s.Status, Detail: s.Detail}
	switch s.Status {
	case evidence.StatusOK:
	case evidence.StatusPermissionDenied:
		check.Remedy = withPrivilege(n.ifDenied)
	case evidence.StatusUnsupported, evidence.StatusNotFound:
		check.Remedy = n.ifLacking
	default:
		check.Remedy = ifFailing
	}
	return check
}

func withPrivilege(capability string) string {
	switch {
	case os.Geteuid() != 0:
		return "run as root"
	case capability == "":
		return "see which security module or container setting refuses it"
	}
	return "grant " + capability
}

func checkBudget(c *collector.Collector) Check {
	leaks, err := c.Leaks()
	check := Check{Name: "leak budget", Status: evidence.StatusOK, Detail: fmt.Sprintf("%d of %d helpers leaked", len(leaks.Leaked), leaks.Budget)}
	switch {
	case err != nil:
		check.Status, check.Detail = evidence.StatusSelfError, text.Escape(err.Error())
	case len(leaks.Leaked) > 0:
		check.Status, check.Remedy = evidence.StatusUnreapedHelper, "revive or abort the filesystems that 'procwitness leaks' names"
	}
	return check
}

func checkEBPF(ctx context.Context, c *collector.Collector) Check {
	n := need{name: "eBPF engine", surface: observe.EBPF}
	b, err := collectorinternal.ReadOnce(ctx, c, collector.Request{PID: ownPID(), Options: collector.Options{Engine: collector.EngineEBPF}})
	if err != nil {
		return Check{Name: n.name, Status: evidence.StatusSelfError, Detail: text.Escape(err.Error())}
	}
	for _, s := range b.Surfaces {
		switch {
		case s.ID != observe.EBPF:
		case s.Reason == "no_privilege":
			n.ifLacking = withPrivilege("CAP_BPF and CAP_PERFMON")
		case s.Reason == "no_btf":
			n.ifLacking = "use a kernel with CONFIG_DEBUG_INFO_BTF, and mount /sys"
		case s.Reason == "lockdown":
			n.ifLacking = "boot with lockdown=integrity rather than confidentiality"
		case s.Reason == "foreign_proc":
			n.ifLacking = "mount a /proc of this PID namespace"
		default:
			n.ifLacking = "use a newer kernel"
		}
	}
	n.ifLacking += "; until then the /proc engine stands in, more slowly and with some guessed frames"
	return n.check(b)
}

// checkSockets collects a connection that it makes to itself on loopback.
func checkSockets(ctx context.Context, c *collector.Collector) Check {
	n := need{"sockets", observe.Connection, "load the modules unix_diag and tcp_diag", "CAP_SYS_PTRACE"}
	untried := func(err error) Check {
		return Check{n.name, evidence.StatusProviderAmbiguous, "could not be tried: " + text.Escape(err.Error()), ""}
	}
	listener, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		return untried(err)
	}
	defer listener.Close()
	conn, err := net.DialTCP("tcp4", nil, listener.Addr().(*net.TCPAddr))
	if err != nil {
		return untried(err)
	}
	defer conn.Close()
	file, err := conn.File()
	if err != nil {
		return untried(err)
	}
	defer file.Close()
	var check Check
	err = c.Collect(ctx, collector.Request{Connection: fmt.Sprintf("%d:%d", ownPID(), file.Fd())}, func(b *evidence.Bundle) (string, error) {
		check = n.check(b)
		return "", nil
	})
	if err != nil {
		return untried(err)
	}
	return check
}

// checkView says whether a holder elsewhere on the host could be seen.
func checkView(ctx context.Context, c *collector.Collector, self *evidence.Bundle) Check {
	const hostPIDNamespace = "pid:[4026531836]" // PROC_PID_INIT_INO
	check := Check{Name: "other processes", Status: evidence.StatusOK}
	listed, _ := collectorinternal.ListThreads(ctx, c, collector.ScanRequest{States: "X", Options: collector.Options{Engine: collector.EngineProcfs}})
	switch {
	case listed.Status == evidence.StatusPermissionDenied:
		check.Status, check.Detail, check.Remedy = listed.Status, listed.Reason, withPrivilege("CAP_SYS_PTRACE")
	case listed.Status != evidence.StatusOK:
		check.Status, check.Detail, check.Remedy = listed.Status, listed.Reason, ifFailing
	case os.Geteuid() != 0:
		check.Status, check.Detail, check.Remedy = evidence.StatusPermissionDenied, "the open files of other users cannot be searched for a holder", withPrivilege("")
	case self.Collector.PIDNamespace != hostPIDNamespace:
		check.Status, check.Detail = evidence.StatusTruncated, "only the processes of this PID namespace are seen"
		check.Remedy = "to follow a wait out of this container, run in the host's PID namespace"
	}
	return check
}

func checkPtrace() Check {
	check := Check{Name: "--ptrace", Status: evidence.StatusOK, Detail: "not ruled out by Yama"}
	data, _ := os.ReadFile("/proc/sys/kernel/yama/ptrace_scope") // absent without Yama
	switch scope := strings.TrimSpace(string(data)); {
	case scope == "3":
		check.Status, check.Detail, check.Remedy = evidence.StatusPermissionDenied, "kernel.yama.ptrace_scope is 3", "only a reboot with a lower value allows it"
	case scope != "" && scope != "0" && os.Geteuid() != 0:
		check.Status, check.Detail, check.Remedy = evidence.StatusPermissionDenied, "kernel.yama.ptrace_scope is "+scope, withPrivilege("")
	}
	return check
}
