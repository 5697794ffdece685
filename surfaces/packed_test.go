package surfaces

import (
	"reflect"
	"testing"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/kernel/bpf"
	"github.com/procwitness/procwitness/internal/native/decode"
	"github.com/procwitness/procwitness/internal/native/unwind"
	"github.com/procwitness/procwitness/internal/observe"
)

func TestPackedListsComeBackTheSame(t *testing.T) {
	snapshots := []*snapshot{
		{regs: registers{1, 2}, copies: pieces{{span{3, 4, true}, 5}, {span{6, 7, false}, 8}}}, {regs: registers{9}, copies: pieces{{}}},
	}
	copies := decode.Cursor{Data: packCopies(snapshots)}
	for _, want := range snapshots {
		if regs, list := nextCopy(&copies, nil); !reflect.DeepEqual(regs, want.regs) || !reflect.DeepEqual(list, pieces(want.copies)) {
			t.Errorf("got %v and %+v, want %+v", regs, list, want)
		}
	}
	var got mappings
	maps := mappings{{Start: 1, End: 2, Offset: 3, Exec: true, Path: "/bin/sh", Device: "8:1", Inode: 4}, {}}
	packed, _ := maps.GobEncode()
	if err := got.GobDecode(packed); err != nil || !reflect.DeepEqual(got, maps) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestPackedTasksComeBackTheSame(t *testing.T) {
	regs, stack := unwind.FromSyscall(unwind.Native(), 0x7ffc_0000_1000, 0x40_1000), &bpf.Stack{{Function: "pipe_read"}}
	stacks := []*evidence.Stack{nil}
	packer := taskPacker{stacks: map[*bpf.Stack]int{}, send: func(s evidence.Stack) { stacks = append(stacks, &s) }}
	packer.add(&bpf.Task{
		PID: 1, TID: 2, InnerTID: 3, PPID: 4, TracerPID: 5, UID: 1<<32 - 2, State: 'S', StartTicks: 6, ProcessStartTicks: 7, Voluntary: 8, Involuntary: 1,
		Comm: "worker", LeaderComm: "nginx", Syscall: -1, Args: [6]uint64{1<<64 - 1, 5: 10}, HasRegs: true, Regs: regs, Stack: stack, Frozen: true, HasChildren: true,
	})
	packer.add(&bpf.Task{PID: 1, TID: 11, State: 'R', Comm: "nginx", LeaderComm: "nginx", Syscall: -1, OnCPU: true, Stack: stack})
	if len(stacks) != 2 {
		t.Fatalf("one stack was sent %d times", len(stacks)-1)
	}
	var got packedTask
	packed := decode.Cursor{Data: packer.packed}
	for _, want := range []packedTask{
		{
			PID: 1, TID: 2, NSTID: 3, PPID: 4, TracerPID: 5, UID: 1<<32 - 2, State: 'S', StartTicks: 6, ProcessStartTicks: 7, Switches: 9,
			Name: "worker", ProcessName: "nginx", Regs: pack(&regs), Stack: stacks[1], Frozen: true, HasChildren: true,
			Call: observe.Call{Known: true, Number: -1, Args: [6]uint64{1<<64 - 1, 5: 10}, SP: 0x7ffc_0000_1000, PC: 0x40_1000},
		},
		{PID: 1, TID: 11, State: 'R', Name: "nginx", ProcessName: "nginx", Stack: stacks[1], OnCPU: true, Call: observe.Call{Known: true, Number: -1}},
	} {
		if !got.unpack(&packed, stacks) || !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v\nwant %+v", got, want)
		}
	}
	if got.unpack(&packed, stacks) {
		t.Error("there is a third task")
	}
}

func FuzzPackedLists(f *testing.F) {
	f.Add(appendWords(nil, 1, 32, 0, 0, 0, 1<<63, 1<<63))
	f.Fuzz(func(t *testing.T, packed []byte) {
		var (
			maps mappings
			task packedTask
		)
		_ = maps.GobDecode(packed)
		copies, tasks := 0, 0
		for c := (decode.Cursor{Data: packed}); len(c.Data) > 0; copies++ {
			nextCopy(&c, nil)
		}
		for c := (decode.Cursor{Data: packed}); task.unpack(&c, []*evidence.Stack{nil}); tasks++ {
			recordOf(&task, true)
		}
		if max(copies-1, tasks, len(maps)) > len(packed)/7 {
			t.Errorf("%d bytes gave %d copies, %d tasks and %d mappings", len(packed), copies, tasks, len(maps))
		}
	})
}
