package kinds

import (
	"github.com/procwitness/procwitness/evidence"
	graph "github.com/procwitness/procwitness/internal/diagnose/waitgraph"
	"github.com/procwitness/procwitness/internal/observe"
)

// NFSRequest is the situation of a request that an NFS server has not answered.
const NFSRequest Situation = "nfs"

func nfs(v view) *Wait {
	inFrames := !v.p.Kernel && v.in("rpc_wait_bit_killable", "__rpc_execute", "nfs_*", "nfs3_*", "nfs4_*", "_nfs4_*", "__nfs_*", "nlmclnt_*")
	at, onNFS := v.placeOn(observe.Mount.IsNFS, inFrames)
	if !onNFS {
		return nil
	}
	w := at.grade(v.wait(evidence.KindNFS, NFSRequest, graph.Stalled).ownFault())
	w.Waking = Resends
	return w
}
