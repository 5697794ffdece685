package waits

import (
	"slices"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/observe"
)

// DoubtFUSEServer is for a server that the kernel does not tie to the mount.
const DoubtFUSEServer Doubt = "fuse_server"

func fuse(v view) []*Wait {
	// A server that waits for its next request has frames of the same module.
	if d, _ := v.file(); d.IsFUSEServer() || v.in("fuse_dev_*") {
		return nil
	}
	at, onFUSE := v.placeOn(observe.Mount.IsFUSE, v.in("request_wait_answer", "fuse_*", "__fuse_*"))
	if !onFUSE {
		return nil
	}
	file := at.storage(evidence.KindFUSE)
	file.Request = v.kernelWait().Request
	w := at.grade(v.wait(Share, file).cite(placeSurfaces...))
	v.fuseServers(w, at.mounts, file.Request)
	return w.one()
}

// fuseServers names those who can answer a request on one of some mounts.
func (v view) fuseServers(w *Wait, mounts []observe.Mount, request *observe.FUSERequest) {
	v.search(w, observe.FUSEServers, func(observe.Descriptor) bool { return false })
	var serving, took, unknown []observe.Opening
	for _, o := range v.Look.Holdings.Of(observe.FUSEServers) {
		channel, known := v.channelOf(o)
		switch {
		case !v.stillOpen(o):
		case !known, len(mounts) == 0:
			unknown = append(unknown, o)
		case slices.ContainsFunc(mounts, func(m observe.Mount) bool { return m.Device == channel.Device }):
			if serving = append(serving, o); request != nil && slices.Contains(channel.Taken, request.ID) {
				took = append(took, o)
			}
		}
	}
	// Older kernels do not say in /proc which connection a descriptor serves, and none says who read a request.
	several := slices.ContainsFunc(serving, func(o observe.Opening) bool { return o.By != serving[0].By })
	if (len(serving) == 0 && len(unknown) > 0 || several && request != nil) && v.hostLacks(observe.FUSEChannels) {
		return
	}
	servers := unknown
	if len(took) > 0 {
		servers = took
	} else if len(serving) > 0 {
		servers = serving
	}
	for _, o := range slices.CompactFunc(servers, func(x, y observe.Opening) bool { return x.By == y.By }) {
		v.addWaker(w, holderOf(o.By))
	}
	switch {
	case len(serving) == 0 && len(w.Wakers.Actors) > 1:
		w.guess(DoubtFUSEServer)
	case w.Basis == Guessed && len(w.Wakers.Actors) > 1:
		w.guess(w.Doubt)
	case len(serving) == 0:
		w.infer(Inferred, DoubtFUSEServer)
	}
}

func (v view) channelOf(o observe.Opening) (channel observe.FUSEChannel, known bool) {
	for _, channel := range v.Look.FUSEChannels {
		if channel.PID == o.By.PID && channel.FD == o.FD {
			return channel, true
		}
	}
	return observe.FUSEChannel{Device: o.FUSEDevice}, o.FUSEDevice != ""
}
