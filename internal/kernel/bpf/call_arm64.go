package bpf

const regWords = 36

// decodeCall is the kernel's syscall_get_nr and syscall_get_arguments, on struct pt_regs.
func (t *Task) decodeCall(w []uint64, _ bool) {
	const pstate, origX0, syscallno, mode32 = 33, 34, 35, 0x10
	t.Syscall = int(int32(w[syscallno]))
	t.Is32Bit = w[pstate]&mode32 != 0
	t.Args = [6]uint64{w[origX0], w[1], w[2], w[3], w[4], w[5]}
}
