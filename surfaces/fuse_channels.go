package surfaces

import (
	"github.com/procwitness/procwitness/helper"
	"github.com/procwitness/procwitness/internal/kernel/waits"
	"github.com/procwitness/procwitness/internal/observe"
)

var fuseChannelsSource = source{id: observe.FUSEChannels, from: ebpfSource, jobs: []helper.Servable{fuseChannelsJob}, read: readFUSEChannels}

// readFUSEChannels asks the kernel about each descriptor of /dev/fuse that the search for holders found.
func readFUSEChannels(rd *read) observe.Outcome {
	var asked, got []observe.FUSEChannel
	for _, server := range rd.world.Holdings.Of(observe.FUSEServers) {
		asked = append(asked, observe.FUSEChannel{PID: server.By.PID, FD: server.FD})
	}
	outcome := run(rd, fuseChannelsJob, helper.Call[[]observe.FUSEChannel, observe.FUSEChannel]{
		Request: asked, Each: func(channel observe.FUSEChannel) { got = append(got, channel) },
	}).Outcome
	if outcome.IsOK() {
		rd.world.FUSEChannels = got
		observe.SetFacts(&rd.out, count{len(got)})
	}
	return outcome
}

var fuseChannelsJob = helper.Job[[]observe.FUSEChannel, observe.FUSEChannel]{
	Name: "fuse_channels",
	Run: func(asked []observe.FUSEChannel, out *helper.Stream[observe.FUSEChannel]) error {
		return inKernel(func() { out.Begin(helper.Step{}) }, func(kernel *waits.Kernel) {
			for _, one := range asked {
				if channel, known := kernel.Channel(one.PID, one.FD); known {
					out.Send(channel)
				}
			}
		})
	},
}
