package diagnose

import (
	"slices"
	"strings"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/observe"
)

func fuse(v view) *wait {
	// A server that waits for its next request has frames of the same module.
	if d, _ := v.file(); d.IsFUSEServer() || v.in("fuse_dev_*") {
		return nil
	}
	at, onFUSE := v.placeOn(observe.Mount.IsFUSE, v.in("request_wait_answer", "fuse_*", "__fuse_*"))
	if !onFUSE {
		return nil
	}
	w := at.grade(&wait{
		kind: evidence.KindFUSE, rank: rankKernel, action: v.action(), resource: at.name("a file") + " (FUSE)", relation: "served by",
		anyOne: true, shallow: true,
		blame: "is|are not answering", cause: "the FUSE server of " + at.mountName() + " is not answering, and could not be found",
	})
	v.search(w, observe.FUSEServers, func(d observe.Descriptor) bool {
		return slices.ContainsFunc(at.mounts, func(m observe.Mount) bool { return m.Device == d.FUSEDevice })
	})
	if len(w.holders) == 0 { // older kernels do not say which connection a descriptor serves
		v.search(w, observe.FUSEServers, func(d observe.Descriptor) bool {
			return d.IsFUSEServer() && (d.FUSEDevice == "" || len(at.mounts) == 0)
		})
		confidence := likely
		if len(w.holders) > 1 {
			confidence = guessed
		}
		w.infer(confidence, "The process serves another FUSE mount than this one.")
	}
	if len(at.mounts) == 1 {
		if connection, anonymous := strings.CutPrefix(at.mounts[0].Device, "0:"); anonymous {
			w.steps = []string{"If the server cannot be revived, ending it or aborting the connection fails every request on the mount and frees every waiter: echo 1 > /sys/fs/fuse/connections/" + connection + "/abort"}
		}
	}
	return w
}
