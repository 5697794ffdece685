/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * The few kernel types that the programs read. Only the names matter: the loader takes each offset
 * from the running kernel's BTF. A name that ends in ___x is another kernel's form of that struct.
 */
#pragma once

#include <linux/bpf.h>
#include <linux/types.h>

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>

#define TASK_UNINTERRUPTIBLE 0x0002
#define TASK_REPORT 0x007f
#define TASK_IDLE 0x0402
#define TASK_RTLOCK_WAIT 0x1000
#define TASK_FROZEN 0x8000
#define PF_WQ_WORKER 0x00000020
#define PF_KTHREAD 0x00200000
#define JOBCTL_TRAP_FREEZE (1UL << 23)
#define TS_COMPAT 0x0002

/* The start of struct pt_regs is ABI. ARGn is the word that holds argument n of a system call. */
#if defined(__TARGET_ARCH_x86)
enum { REG_WORDS = 21, ARG0 = 14, ARG1 = 13, ARG2 = 12, ARG3 = 7, ARG4 = 9, ARG5 = 8, CALL_NUMBER = 15 };
#elif defined(__TARGET_ARCH_arm64)
enum { REG_WORDS = 36, ARG0 = 34, ARG1 = 1, ARG2 = 2, ARG3 = 3, ARG4 = 4, ARG5 = 5, CALL_NUMBER = 35, PSTATE = 33 };
#else
#error "only x86-64 and arm64 are supported"
#endif

/* The iterator's context is ABI too. */
struct bpf_iter_meta {
	struct seq_file *seq;
	__u64 session_id;
	__u64 seq_num;
};

struct bpf_iter__task {
	struct bpf_iter_meta *meta;
	struct task_struct *task;
};

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct list_head {
	struct list_head *next;
};

struct upid {
	int nr;
	void *ns;
};

struct pid {
	unsigned int level;
	struct upid numbers[1];
};

struct hrtimer {
	_Bool is_queued;
};

struct hrtimer___old {
	__u8 state;
};

struct signal_struct {
	struct list_head thread_head;
	struct list_head posix_timers; /* an hlist_head since 6.12, which begins alike */
	struct hrtimer real_timer;
};

struct cred {
	struct {
		__u32 val;
	} uid;
};

struct timespec64 {
	__s64 tv_sec;
	long tv_nsec;
};

struct timens_offsets {
	struct timespec64 boottime;
};

struct time_namespace {
	struct timens_offsets offsets;
};

struct nsproxy {
	struct time_namespace *time_ns;
};

struct kthread {
	void *data;
	char *full_name;
};

struct worker {
	void *current_work;
	void *pool;
	char desc[24];
};

struct thread_info {
	__u32 status;
};

struct task_struct {
	struct thread_info thread_info;
	unsigned int __state;
	void *stack;
	unsigned int flags;
	unsigned int ptrace;
	int on_cpu;
	int exit_state;
	unsigned long jobctl;
	unsigned frozen : 1;
	struct task_struct *real_parent;
	struct task_struct *parent;
	struct task_struct *group_leader;
	struct pid *thread_pid;
	struct list_head thread_node;
	struct list_head children;
	struct kthread *worker_private;
	unsigned long nvcsw;
	unsigned long nivcsw;
	__u64 start_boottime;
	struct cred *real_cred;
	char comm[16];
	struct nsproxy *nsproxy;
	struct signal_struct *signal;
	void *cgroups;
	struct files_struct *files;
};

/* Before 5.14 the state had another name, and before 5.17 so had a kernel thread's own data. */
struct task_struct___old {
	long state;
	struct kthread *set_child_tid;
};

#pragma clang attribute pop
