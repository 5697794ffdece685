package diagnose

import (
	"strings"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/observe"
)

func nfs(v view) *wait {
	inFrames := !v.p.Kernel && v.in("rpc_wait_bit_killable", "__rpc_execute", "nfs_*", "nfs3_*", "nfs4_*", "_nfs4_*", "__nfs_*", "nlmclnt_*")
	at, onNFS := v.placeOn(observe.Mount.IsNFS, inFrames)
	if !onNFS {
		return nil
	}
	w := at.grade(&wait{
		kind: evidence.KindNFS, rank: rankKernel, action: v.action(), resource: at.name("a file") + " (NFS)",
		cause: "an NFS server is not answering", retries: true,
	})
	if len(at.mounts) == 1 {
		source := at.mounts[0].Source
		w.cause = "the NFS server of " + at.mountName() + " (" + source + ") is not answering"
		if server, _, ok := strings.Cut(source, ":/"); ok {
			w.steps = []string{"Check the server and the way to it: timeout 5 rpcinfo -t -- " + Quote(strings.Trim(server, "[]")) + " nfs"}
		}
	}
	return w
}
