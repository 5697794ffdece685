// SPDX-License-Identifier: GPL-2.0-only OR MIT
/*
 * A task iterator that says whether a thread's process has an alarm set, and whether one of its sockets has
 * timeouts. As in tasks.c the query is in the spare arguments of read(2): the TID, and then the descriptor.
 */
#include "files.h"
#include "pids.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

#define S_IFMT 0170000
#define S_IFSOCK 0140000
#define NO_TIMEOUT (~0UL >> 1)
#define NO_DESCRIPTOR 0x7fffffff
#define MAX_TIMERS 256
#define SIGALRM 14
#define SIGEV_NONE 1
#define CLOCK_PROCESS_CPUTIME_ID 2
#define CLOCK_THREAD_CPUTIME_ID 3

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct sock {
	long sk_rcvtimeo;
	long sk_sndtimeo;
};

struct socket {
	struct sock *sk;
};

struct sigqueue {
	struct {
		int si_signo;
	} info;
};

struct k_itimer {
	struct list_head list;
	int it_clock;
	int it_sigev_notify;
	int it_status;
	struct sigqueue sigq;
};

/* Before 6.13 (include/linux/posix-timers.h). */
struct k_itimer___old {
	int it_active;
	struct sigqueue *sigq;
};

#pragma clang attribute pop

struct answer {
	__u8 alarm, more_timers, is_socket, receive_timeout, send_timeout;
};

const struct answer *export_answer;

static __always_inline __u8 alarm_is_set(struct task_struct *task)
{
	struct signal_struct *signal = BPF_CORE_READ(task, signal);
	struct hrtimer *timer = (void *)signal + bpf_core_field_offset(signal->real_timer);

	if (bpf_core_field_exists(timer->is_queued))
		return BPF_CORE_READ(timer, is_queued);
	return BPF_CORE_READ((struct hrtimer___old *)timer, state) & 1;
}

/* A timer that counts CPU time cannot end a wait. Such clocks of other tasks are negative. */
static __always_inline int will_send_alarm(struct k_itimer *timer)
{
	struct k_itimer___old *old = (void *)timer;
	int clock = BPF_CORE_READ(timer, it_clock);

	if (clock < 0 || clock == CLOCK_PROCESS_CPUTIME_ID || clock == CLOCK_THREAD_CPUTIME_ID ||
	    BPF_CORE_READ(timer, it_sigev_notify) == SIGEV_NONE)
		return 0;
	if (bpf_core_field_exists(timer->it_status))
		return BPF_CORE_READ(timer, it_status) && BPF_CORE_READ(timer, sigq.info.si_signo) == SIGALRM;
	return BPF_CORE_READ(old, it_active) && BPF_CORE_READ(old, sigq, info.si_signo) == SIGALRM;
}

static __always_inline void read_posix_timers(struct task_struct *task, struct answer *answer)
{
	struct signal_struct *signal = BPF_CORE_READ(task, signal);
	void *head = (void *)signal + bpf_core_field_offset(signal->posix_timers), *node = head;

#pragma clang loop unroll(disable)
	for (int i = 0; i < MAX_TIMERS; i++) {
		bpf_probe_read_kernel(&node, sizeof(node), node);
		if (!node || node == head)
			return;
		if (will_send_alarm(node - bpf_core_field_offset(((struct k_itimer *)0)->list))) {
			answer->alarm = 1;
			return;
		}
	}
	answer->more_timers = 1;
}

SEC("iter/task")
int timers(struct bpf_iter__task *ctx)
{
	struct task_struct *task = ctx->task, *self;
	struct answer answer = {};
	struct socket *socket;
	struct file *file;
	struct sock *sk;
	__u64 *call;

	if (!task)
		return 0;
	self = bpf_get_current_task_btf();
	call = (__u64 *)bpf_task_pt_regs(self);
	if (number(task, view_of(self)) != call[ARG4])
		return 0;

	answer.alarm = alarm_is_set(task);
	if (call[ARG5] == NO_DESCRIPTOR)
		read_posix_timers(task, &answer);
	file = file_of(task, call[ARG5]);
	socket = BPF_CORE_READ(file, private_data);
	sk = BPF_CORE_READ(socket, sk);
	if (sk && (BPF_CORE_READ(file, f_inode, i_mode) & S_IFMT) == S_IFSOCK) {
		answer.is_socket = 1;
		answer.receive_timeout = BPF_CORE_READ(sk, sk_rcvtimeo) != NO_TIMEOUT;
		answer.send_timeout = BPF_CORE_READ(sk, sk_sndtimeo) != NO_TIMEOUT;
	}
	bpf_seq_write(ctx->meta->seq, &answer, sizeof(answer));
	return 0;
}
