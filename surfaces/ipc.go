package surfaces

import (
	"fmt"
	"os"

	"github.com/procwitness/procwitness/helper"
	"github.com/procwitness/procwitness/internal/kernel/sysv"
	"github.com/procwitness/procwitness/internal/observe"
)

var ipcSource = source{
	id: observe.IPC, from: "semctl, msgctl", userOnly: true, blocks: execLock, adds: true, whyEmpty: "no_such_object",
	forget: func(t *Target) { t.IPC = nil },
	jobs:   []helper.Servable{ipcJob}, read: readIPC,
}

// readIPC reads the System V semaphores and message queues on which a process waits.
func readIPC(rd *read) observe.Outcome {
	t, request := rd.target, []observe.IPCRef(nil)
	if t.IPC == nil {
		t.IPC = map[observe.IPCRef]observe.IPCObject{}
	}
	for _, id := range rd.need.IDs {
		t.IPC[observe.IPCRef(id)], request = observe.IPCObject{}, append(request, observe.IPCRef(id))
	}
	observe.SetFacts(&rd.out, count{len(t.IPC)})
	return run(rd, ipcJob, helper.Call[[]observe.IPCRef, observe.IPCObject]{
		Request: request, Files: []*os.File{t.pin.Dir},
		Each: func(o observe.IPCObject) {
			name := fmt.Sprintf("semaphore %d of set %d", o.Ref.Number(), o.Ref.ID())
			if t.IPC[o.Ref] = o; o.Ref.IsQueue() {
				name = fmt.Sprint("queue ", o.Ref.ID())
			}
			rd.out.Artifact = fmt.Appendf(rd.out.Artifact, "%s\tkey=%#08x value=%d last_user=%d used_at=%d last_sender=%d\n",
				name, o.Key, o.Value, o.LastUser, o.UsedAt, o.LastSender)
		},
	}).Outcome
}

var ipcJob = helper.Job[[]observe.IPCRef, observe.IPCObject]{Name: "ipc", Run: func(refs []observe.IPCRef, out *helper.Stream[observe.IPCObject]) error {
	objects, err := sysv.Read(out.Dir(0), refs)
	for _, object := range objects {
		out.Send(object)
	}
	return err
}}
