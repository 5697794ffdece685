package bpf

const regWords = 21

// decodeCall is the kernel's syscall_get_nr and syscall_get_arguments, on struct pt_regs.
func (t *Task) decodeCall(w []uint64, compat bool) {
	const bp, bx, r10, r9, r8, cx, dx, si, di, origAX, cs, user32CS = 4, 5, 7, 8, 9, 11, 12, 13, 14, 15, 17, 0x23
	t.Syscall = int(int32(w[origAX]))
	t.Is32Bit = compat || uint16(w[cs]) == user32CS
	if compat {
		t.Args = [6]uint64{w[bx], w[cx], w[dx], w[si], w[di], w[bp]}
	} else {
		t.Args = [6]uint64{w[di], w[si], w[dx], w[r10], w[r8], w[r9]}
	}
}
