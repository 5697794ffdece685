package observe

import "strconv"

// The IDs of the collector's surfaces.
const (
	BootID     = "identity.boot_id"
	Stat       = "identity.stat"
	Status     = "identity.status"
	Namespaces = "identity.namespaces"
	Cgroup     = "identity.cgroup"
	Recheck    = "identity.recheck"

	ThreadState = "thread.state"
	Wchan       = "thread.wchan"
	Syscall     = "thread.syscall"
	KernelStack = "thread.kernel_stack"
	UserStack   = "thread.user_stack"
	SecondLook  = "thread.second_look"
	Samples     = "thread.samples"
	KernelWaits = "thread.kernel_waits"
	Ages        = "thread.ages"

	AddressSpace = "process.address_space"
	Cmdline      = "process.cmdline"
	Maps         = "process.maps"
	FDs          = "process.fds"
	Limits       = "process.limits"
	IO           = "process.io"
	Mounts       = "process.mounts"
	Exe          = "process.exe"
	Children     = "process.children"
	HostIDs      = "process.pid_namespace"
	WaitMemory   = "process.wait_memory"
	Sockets      = "process.sockets"
	Ptrace       = "process.ptrace"
	Calls        = "process.calls"
	BoundSockets = "process.bound_sockets"
	RuntimeTasks = "process.runtime"
	SourceLines  = "process.source_lines"
	IPC          = "process.ipc"
	TimersID     = "process.timers"

	NamespaceMembers = "process.namespace_members"

	CgroupCounters = "cgroup.counters"
	CgroupLimits   = "process.cgroup_limits"

	Locks            = "host.locks"
	Pressure         = "host.pressure"
	KernelLog        = "host.kernel_log"
	KernelLogControl = "host.kernel_log.control"
	Holders          = "host.holders"
	FUSEChannels     = "host.fuse_channels"
	Suspended        = "host.suspended_devices"
	Inotify          = "host.inotify_limits"
	Causes           = "host.causes"
	Chain            = "host.chain"
	Peers            = "process.peers"
	Headroom         = "collector.headroom"
	Verdict          = "process.verdict"
	Containers       = "host.containers"
	HostSummary      = "host.pulse"
	Queues           = "host.sockets"
	Selection        = "host.selection"
	Processes        = "host.processes"
	EBPF             = "engine.ebpf"
	Connection       = "net.connection"
)

// RelatedID returns the ID that a surface has when it belongs to a related process.
func RelatedID(id string, pid int) string { return id + "@" + strconv.Itoa(pid) }
