package kinds

import (
	"slices"
	"strings"

	"github.com/procwitness/procwitness/evidence"
	graph "github.com/procwitness/procwitness/internal/diagnose/waitgraph"
	"github.com/procwitness/procwitness/internal/observe"
)

// FUSERequest is the situation of a request that a FUSE server has not answered.
const FUSERequest Situation = "fuse"

// DoubtFUSEServer is for a server that the kernel does not tie to the mount.
const DoubtFUSEServer Doubt = "fuse_server"

func fuse(v view) *Wait {
	// A server that waits for its next request has frames of the same module.
	if d, _ := v.file(); d.IsFUSEServer() || v.in("fuse_dev_*") {
		return nil
	}
	at, onFUSE := v.placeOn(observe.Mount.IsFUSE, v.in("request_wait_answer", "fuse_*", "__fuse_*"))
	if !onFUSE {
		return nil
	}
	w := at.grade(v.wait(evidence.KindFUSE, FUSERequest, graph.Stalled).onlyIfStuck())
	w.Release, w.Excuse = graph.AnyHolder, graph.Loops
	v.search(w, observe.FUSEServers, func(d observe.Descriptor) bool {
		return slices.ContainsFunc(at.mounts, func(m observe.Mount) bool { return m.Device == d.FUSEDevice })
	})
	if len(w.Holders) == 0 { // older kernels do not say which connection a descriptor serves
		v.search(w, observe.FUSEServers, func(d observe.Descriptor) bool { return d.FUSEDevice == "" || len(at.mounts) == 0 })
		if w.infer(graph.Inferred, DoubtFUSEServer); len(w.Holders) > 1 {
			w.infer(graph.Guessed, DoubtFUSEServer)
		}
	}
	if len(at.mounts) == 1 {
		if connection, anonymous := strings.CutPrefix(at.mounts[0].Device, "0:"); anonymous {
			w.Control = "/sys/fs/fuse/connections/" + connection + "/abort"
		}
	}
	return w
}
