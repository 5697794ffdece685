/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/* The IDs of tasks, as the caller's PID namespace has them. */
#pragma once

#include "kernel.h"

/* A PID namespace and its depth. */
struct view {
	void *ns;
	__u32 level;
};

static __always_inline struct upid *upid_at(struct pid *pid, __u32 level)
{
	return (void *)pid + bpf_core_field_offset(pid->numbers) + level * bpf_core_type_size(struct upid);
}

/* All ones if x is not zero. The barriers stop the compiler from making a branch of it. */
static __always_inline __u64 unless_zero(__u64 x)
{
	__u64 mask = -x;

	barrier_var(mask);
	mask = (__s64)(x | mask) >> 63;
	barrier_var(mask);
	return mask;
}

/* The kernel's task_pid_nr_ns, for a task that is known to be in the namespace. */
static __always_inline __u32 number(struct task_struct *task, struct view view)
{
	struct upid *upid = upid_at(BPF_CORE_READ(task, thread_pid), view.level);

	return BPF_CORE_READ(upid, nr);
}

/* The same for any task: 0 if it is outside. */
static __always_inline __u32 number_if_inside(struct task_struct *task, struct view view)
{
	struct pid *pid = BPF_CORE_READ(task, thread_pid);
	struct upid *upid = upid_at(pid, view.level);
	__u64 above = ((__u64)BPF_CORE_READ(pid, level) - view.level) >> 32;

	barrier_var(above);
	return BPF_CORE_READ(upid, nr) & ~unless_zero(above | ((__u64)BPF_CORE_READ(upid, ns) ^ (__u64)view.ns));
}

static __always_inline struct view view_of(struct task_struct *task)
{
	struct pid *pid = BPF_CORE_READ(task, thread_pid);
	struct view view = {.level = BPF_CORE_READ(pid, level)};
	struct upid *upid = upid_at(pid, view.level);

	view.ns = BPF_CORE_READ(upid, ns);
	return view;
}
