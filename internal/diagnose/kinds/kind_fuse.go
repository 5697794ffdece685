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
	if d, _ := v.file(); d.IsFUSEServer() || v.in("fuse_dev_*") || v.onLockByFrames() {
		return nil
	}
	at, onFUSE := v.placeOn(observe.Mount.IsFUSE, v.in("request_wait_answer", "fuse_*", "__fuse_*"))
	if !onFUSE {
		return nil
	}
	w := at.grade(v.wait(evidence.KindFUSE, FUSERequest, graph.Stalled).onlyIfStuck())
	w.Release, w.Excuse = graph.AnyHolder, graph.Loops
	wait, pending := v.kernelWait()
	if w.Request = wait.Request; pending { // the mount may turn out to be another
		w.Search = Pending
		return w
	}
	v.fuseServers(w, at.mounts)
	if len(at.mounts) == 1 {
		if connection, anonymous := strings.CutPrefix(at.mounts[0].Device, "0:"); anonymous {
			w.Control = "/sys/fs/fuse/connections/" + connection + "/abort"
		}
	}
	return w
}

// fuseServers names those who can answer a request on one of some mounts.
func (v view) fuseServers(w *Wait, mounts []observe.Mount) {
	v.search(w, observe.FUSEServers, func(observe.Descriptor) bool { return false })
	var serving, took, unknown []observe.Opening
	for _, o := range v.World.Holdings.Of(observe.FUSEServers) {
		channel, known := v.channelOf(o)
		switch {
		case !v.stillOpen(o):
		case !known, len(mounts) == 0:
			unknown = append(unknown, o)
		case slices.ContainsFunc(mounts, func(m observe.Mount) bool { return m.Device == channel.Device }):
			if serving = append(serving, o); w.Request != nil && slices.Contains(channel.Taken, w.Request.ID) {
				took = append(took, o)
			}
		}
	}
	// Older kernels do not say in /proc which connection a descriptor serves, and none says who read a request.
	several := slices.ContainsFunc(serving, func(o observe.Opening) bool { return o.By != serving[0].By })
	if (len(serving) == 0 && len(unknown) > 0 || several && w.Request != nil) && v.World.Readings.Find(observe.FUSEChannels) == nil {
		v.Needs.Read(observe.FUSEChannels, 0)
		w.Search = Pending
		return
	}
	servers := unknown
	if len(took) > 0 {
		servers = took
	} else if len(serving) > 0 {
		servers = serving
	}
	for _, o := range slices.CompactFunc(servers, func(x, y observe.Opening) bool { return x.By == y.By }) {
		v.addHolder(w, holderOf(o.By))
	}
	switch {
	case len(serving) == 0 && len(w.Holders) > 1:
		w.onlyCandidates(DoubtFUSEServer)
	case w.Basis == graph.Guessed && len(w.Holders) > 1:
		w.onlyCandidates(w.Doubt)
	case len(serving) == 0:
		w.infer(graph.Inferred, DoubtFUSEServer)
	}
}

func (v view) channelOf(o observe.Opening) (channel observe.FUSEChannel, known bool) {
	for _, channel := range v.World.FUSEChannels {
		if channel.PID == o.By.PID && channel.FD == o.FD {
			return channel, true
		}
	}
	return observe.FUSEChannel{Device: o.FUSEDevice}, o.FUSEDevice != ""
}
