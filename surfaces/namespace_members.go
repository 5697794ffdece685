package surfaces

import (
	"fmt"

	"github.com/procwitness/procwitness/helper"
	"github.com/procwitness/procwitness/internal/kernel/procfile"
	"github.com/procwitness/procwitness/internal/observe"
)

var namespaceMembersSource = source{
	id: observe.NamespaceMembers, from: "/proc/*/ns/pid", whyEmpty: "no_other_process",
	jobs: []helper.Servable{namespaceMembersJob}, read: readNamespaceMembers,
}

// readNamespaceMembers finds the other processes in the PID namespace of a process.
func readNamespaceMembers(rd *read) observe.Outcome {
	t := rd.target
	t.NamespaceMembers = nil
	outcome := sweep(rd.ctx, rd.Reader, namespaceMembersJob, rd.id, sweepRequest[string]{Options: t.Namespaces["pid"]}, func() func(observe.NamespaceMember) {
		return func(member observe.NamespaceMember) {
			if member.PID != t.PID {
				t.NamespaceMembers = append(t.NamespaceMembers, member)
				rd.out.Artifact = fmt.Appendf(rd.out.Artifact, "%d\tchild of %d\tzombie: %t\n", member.PID, member.PPID, member.Zombie)
			}
		}
	}, func(int) {})
	observe.SetFacts(&rd.out, count{len(t.NamespaceMembers)})
	return outcome
}

var namespaceMembersJob = helper.Job[sweepRequest[string], observe.NamespaceMember]{
	Name: "namespace_members",
	Run: func(req sweepRequest[string], out *helper.Stream[observe.NamespaceMember]) error {
		return eachProcess(req, out.Begin, func(dir procfile.Dir, pid int) error {
			// status comes first, as the link needs the exec lock.
			data, err := dir.Read("status", nil, procfile.StatusLimit)
			if err != nil {
				return err
			}
			status, err := procfile.ParseStatus(data)
			if err != nil || len(status.NSPIDs) < 2 {
				return err
			}
			if namespace, _ := dir.Link("ns/pid"); namespace != "" && namespace == req.Options {
				out.Send(observe.NamespaceMember{PID: pid, PPID: status.PPID, Name: status.Name, Zombie: status.State == 'Z' && status.Threads <= 1})
			}
			return nil
		})
	},
}
