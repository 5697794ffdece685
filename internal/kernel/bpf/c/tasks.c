// SPDX-License-Identifier: GPL-2.0-only OR MIT
/*
 * A task iterator that describes threads without touching them. It takes no lock and has no map.
 *
 * An iterator runs inside its reader's read(2), which has three arguments. The query travels in
 * the registers of the other three, so any number of processes can use one loaded program at the
 * same time, and a reader that is killed leaves nothing behind. query.go is the other end.
 *
 * Most of a cold start is the verifier's time, and two habits keep that short. Pointers are followed
 * with bpf_probe_read_kernel, because for a direct load many kernels search all BTF by name. And
 * early choices are made with masks, because after a branch all the rest is verified again.
 */
#include "pids.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

/* The low half of argument 3. The high half is a set of states. */
enum want {
	WANT_REGS = 1,
	WANT_STACK = 2,
	WANT_NAME = 4, /* name the address in argument 5 instead of describing tasks */
	WANT_LITTLE = 8, /* nothing that threads share with the first of their process, and no name */
};

enum mark {
	MARK_ON_CPU = 1,
	MARK_FROZEN = 2,
	MARK_COMPAT_CALL = 4, /* the system call follows the i386 convention */
	MARK_LAST = 8,        /* the last thread of its process */
	MARK_PARENT = 16,     /* it has child processes */
};

enum limit {
	CHUNK_FRAMES = 32, /* a program's own stack cannot hold all 64 frames that /proc shows */
};

/*
 * Each task's output is a record; then its name if it is a kernel thread, or else with WANT_REGS
 * its regs; then with WANT_STACK a chunk of frames, and a second if the first is full.
 */
struct record {
	__u64 start_ns, leader_start_ns;
	__u64 voluntary, involuntary;
	__u32 pid, tid, ppid, tracer, inner_tid, uid, flags;
	__u16 state; /* bit n for letter n of "RSDTtXZPI" */
	__u16 marks;
	__u8 comm[16], leader_comm[16];
};

/* What /proc adds to the name of a kernel thread. */
struct kernel_name {
	__u8 full[64];
	__u8 work[39];
	__u8 sign;
};

union scratch {
	struct kernel_name name;
	struct {
		__u64 gone; /* the task has exited, and the words mean nothing */
		__u64 words[REG_WORDS];
	} regs;
	struct {
		__s64 bytes; /* or a negative errno */
		__u64 frames[CHUNK_FRAMES];
	} chunk;
};

/* These put the types in the object's BTF, from which bpf2go writes their Go forms. */
const struct record *export_record;
const struct kernel_name *export_kernel_name;
const enum want *export_want;
const enum mark *export_mark;
const enum limit *export_limit;

/* The kernel's __task_state_index, as a set with that one member. */
static __always_inline __u64 state_of(struct task_struct *task)
{
	__u64 raw = bpf_core_field_exists(task->__state) ? task->__state : ((struct task_struct___old *)task)->state;
	__u64 bits = (raw | task->exit_state) & TASK_REPORT;
	__u64 busy = unless_zero(~raw & TASK_IDLE);
	__u64 held = unless_zero(raw & (TASK_RTLOCK_WAIT | TASK_FROZEN));

	bits = (bits & busy) | ((TASK_REPORT + 1) & ~busy);
	bits = (bits & ~held) | (TASK_UNINTERRUPTIBLE & held);
	bits |= bits >> 1;
	bits |= bits >> 2;
	bits |= bits >> 4;
	return bits + 1;
}

static __always_inline __u64 boottime_offset(struct task_struct *self)
{
	struct nsproxy *proxy = BPF_CORE_READ(self, nsproxy);
	struct time_namespace *ns = NULL;

	if (!bpf_core_field_exists(ns->offsets))
		return 0;
	ns = BPF_CORE_READ(proxy, time_ns);
	return BPF_CORE_READ(ns, offsets.boottime.tv_sec) * 1000000000 + BPF_CORE_READ(ns, offsets.boottime.tv_nsec);
}

static __always_inline __u16 marks_of(struct task_struct *task)
{
	struct signal_struct *signal = BPF_CORE_READ(task, signal);
	__u64 end = (__u64)signal + bpf_core_field_offset(signal->thread_head);
	__u64 address;
	__u16 marks;

	/* The verifier of Linux 6.1 allows no arithmetic on the pointer, but does on a copy that a helper has made. */
	bpf_probe_read_kernel(&address, sizeof(address), &task);
	address += bpf_core_field_offset(task->children);
	marks = unless_zero((__u64)BPF_CORE_READ(task, children.next) ^ address) & MARK_PARENT;
	if (bpf_core_field_exists(task->on_cpu))
		marks |= BPF_CORE_READ_BITFIELD_PROBED(task, on_cpu) & MARK_ON_CPU;
	/* frozen alone is also set while a task is stopped or traced. */
	if (bpf_core_field_exists(task->cgroups))
		marks |= (BPF_CORE_READ_BITFIELD_PROBED(task, frozen) & (task->jobctl / JOBCTL_TRAP_FREEZE) & 1) * MARK_FROZEN;
#ifdef __TARGET_ARCH_x86
	marks |= (task->thread_info.status & TS_COMPAT) / TS_COMPAT * MARK_COMPAT_CALL;
#endif
	return marks | (~unless_zero((__u64)BPF_CORE_READ(task, thread_node.next) ^ end) & MARK_LAST);
}

/* The kernel's proc_task_name. A read through a null pointer yields zeros. */
static __always_inline void name_kernel_thread(struct task_struct *task, struct kernel_name *name)
{
	struct kthread *thread;
	struct worker *worker = NULL;

	__builtin_memset(name, 0, sizeof(*name));
	if (bpf_core_field_exists(task->worker_private))
		thread = BPF_CORE_READ(task, worker_private);
	else
		thread = BPF_CORE_READ((struct task_struct___old *)task, set_child_tid);
	if (bpf_core_field_exists(thread->full_name))
		bpf_probe_read_kernel_str(name->full, sizeof(name->full), BPF_CORE_READ(thread, full_name));
	if (!(task->flags & PF_WQ_WORKER) || !bpf_core_field_exists(worker->desc))
		return;
	worker = BPF_CORE_READ(thread, data);
	if (!BPF_CORE_READ(worker, pool))
		return;
	bpf_core_read_str(name->work, sizeof(name->work), &worker->desc);
	name->sign = BPF_CORE_READ(worker, current_work) ? '+' : '-';
}

static __always_inline long write_chunk(struct seq_file *seq, struct task_struct *task, union scratch *s, __u64 skip)
{
	long bytes = bpf_get_task_stack(task, s->chunk.frames, sizeof(s->chunk.frames), skip);
	__u64 size = bytes;

	s->chunk.bytes = bytes;
	barrier_var(size);
	if (size > sizeof(s->chunk.frames))
		size = 0;
	bpf_seq_write(seq, &s->chunk, sizeof(s->chunk.bytes) + size);
	return bytes;
}

/* As /proc/PID/stack prints it. %pB does not heed kptr_restrict. */
static __always_inline void write_name(struct seq_file *seq, __u64 address)
{
	char format[] = {'%', 'p', 'B', 0};

	bpf_seq_printf(seq, format, sizeof(format), &address, sizeof(address));
}

static __always_inline void describe(struct record *r, struct task_struct *task, struct task_struct *leader,
				     struct task_struct *self, struct view view)
{
	struct upid *upid;
	struct pid *pid;
	__u64 offset;

	r->ppid = number_if_inside(BPF_CORE_READ(task, real_parent, group_leader), view);
	pid = BPF_CORE_READ(task, thread_pid);
	upid = upid_at(pid, BPF_CORE_READ(pid, level));
	r->inner_tid = BPF_CORE_READ(upid, nr);
	r->uid = BPF_CORE_READ(task, real_cred, uid.val);
	offset = boottime_offset(self);
	r->start_ns = task->start_boottime + offset;
	r->leader_start_ns = BPF_CORE_READ(leader, start_boottime) + offset;
	bpf_core_read(r->comm, sizeof(r->comm), &task->comm);
	bpf_core_read(r->leader_comm, sizeof(r->leader_comm), &leader->comm);
	if (task->ptrace) /* last, so that little is verified twice */
		r->tracer = number_if_inside(BPF_CORE_READ(task, parent), view);
}

SEC("iter/task")
int procwitness(struct bpf_iter__task *ctx)
{
	struct task_struct *task = ctx->task, *self, *leader;
	struct seq_file *seq = ctx->meta->seq;
	__u64 *call, query, only;
	struct record r = {};
	union scratch s;
	struct view view;

	if (!task)
		return 0;
	self = bpf_get_current_task_btf();
	call = (__u64 *)bpf_task_pt_regs(self);
	query = call[ARG3];
	if (query & WANT_NAME) {
		if (ctx->meta->seq_num)
			return 1; /* ends the read */
		write_name(seq, call[ARG5]);
		return 0;
	}

	/* The counters come first, so that any later run of the task moves them. */
	r.voluntary = task->nvcsw;
	r.involuntary = task->nivcsw;
	r.state = state_of(task);
	if (!(query >> 32 & r.state))
		return 0;

	view = view_of(self);
	leader = BPF_CORE_READ(task, group_leader);
	r.pid = number(leader, view);
	only = call[ARG4];
	if (unless_zero(only) & (only ^ r.pid))
		return 0;

	r.tid = number(task, view);
	r.marks = marks_of(task);
	r.flags = task->flags;
	if (!(query & WANT_LITTLE) | (r.tid == r.pid))
		describe(&r, task, leader, self, view);
	bpf_seq_write(seq, &r, sizeof(r));

	if (r.flags & PF_KTHREAD) {
		name_kernel_thread(task, &s.name);
		bpf_seq_write(seq, &s.name, sizeof(s.name));
	} else if (query & WANT_REGS) {
		s.regs.gone = bpf_probe_read_kernel(s.regs.words, sizeof(s.regs.words), (void *)bpf_task_pt_regs(task));
		s.regs.gone |= task->exit_state;
		bpf_seq_write(seq, &s.regs, sizeof(s.regs));
	}
	if (query & WANT_STACK && write_chunk(seq, task, &s, 0) == sizeof(s.chunk.frames))
		write_chunk(seq, task, &s, CHUNK_FRAMES);
	return 0;
}
