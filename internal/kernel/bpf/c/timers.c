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

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct sock {
	long sk_rcvtimeo;
	long sk_sndtimeo;
};

struct socket {
	struct sock *sk;
};

#pragma clang attribute pop

struct answer {
	__u8 alarm, is_socket, receive_timeout, send_timeout;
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
