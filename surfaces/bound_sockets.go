package surfaces

import (
	"fmt"

	"github.com/procwitness/procwitness/helper"
	"github.com/procwitness/procwitness/internal/kernel/procfile"
	"github.com/procwitness/procwitness/internal/kernel/sockdiag"
	"github.com/procwitness/procwitness/internal/observe"
)

// boundSource finds the sockets that have the addresses which a process keeps failing to bind.
var boundSource = source{
	id: observe.BoundSockets, from: "sock_diag", adds: true, whyEmpty: "not_bound", jobs: []helper.Servable{boundJob},
	read: func(rd *read) observe.Outcome {
		t := rd.target
		if t.Bound == nil {
			t.Bound = map[string][]uint64{}
		}
		for _, address := range rd.need.Names {
			t.Bound[address] = nil
		}
		return run(rd, boundJob, helper.Call[[]string, boundSocket]{Request: rd.need.Names, Each: func(s boundSocket) {
			t.Bound[s.Address] = append(t.Bound[s.Address], s.Inode)
			rd.out.Artifact = fmt.Appendf(rd.out.Artifact, "%d\t%s\n", s.Inode, cell(s.Address))
		}}).Outcome
	},
}

type boundSocket struct {
	Address string
	Inode   uint64
}

var boundJob = helper.Job[[]string, boundSocket]{Name: "bound", Run: func(addresses []string, out *helper.Stream[boundSocket]) error {
	own, err := procfile.Root.Link("/proc/self/ns/net")
	if err != nil {
		return err
	}
	progress := func() { out.Begin(helper.Step{Path: "sock_diag"}) }
	return inNetNamespace(out.Dir(0), own, map[string]bool{}, progress, func(conn *sockdiag.Conn) error {
		for _, address := range addresses {
			inodes, err := conn.BoundTo(address)
			for _, inode := range inodes {
				out.Send(boundSocket{address, inode})
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}}
