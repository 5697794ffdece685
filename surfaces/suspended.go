package surfaces

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/procwitness/procwitness/helper"
	"github.com/procwitness/procwitness/internal/observe"
)

const blockDevices = "/sys/class/block"

var suspendedSource = source{
	id: observe.Suspended, from: blockDevices + "/*/dm/suspended", whyEmpty: "none_suspended", jobs: []helper.Servable{suspendedJob},
	read: func(rd *read) observe.Outcome {
		var devices []observe.SuspendedDevice
		outcome := run(rd, suspendedJob, helper.Call[string, observe.SuspendedDevice]{
			Request: blockDevices,
			Each: func(device observe.SuspendedDevice) {
				devices = append(devices, device)
				rd.out.Artifact = fmt.Appendf(rd.out.Artifact, "%s\t%s\n", cell(device.Name), cell(strings.Join(device.Stalls, " ")))
			},
		}).Outcome
		rd.world.Suspended = devices
		return outcome
	},
}

// None of these files waits for the device.
var suspendedJob = helper.Job[string, observe.SuspendedDevice]{Name: "suspended", Run: func(dir string, out *helper.Stream[observe.SuspendedDevice]) error {
	read := func(device, name string) string {
		out.Begin(helper.Step{Path: name})
		text, _ := os.ReadFile(filepath.Join(dir, device, name)) // a device may go, and most have no dm
		return strings.TrimSuffix(string(text), "\n")
	}
	all, _ := filepath.Glob(filepath.Join(dir, "dm-*")) // the pattern is well formed
	for _, path := range all {
		stack := []string{filepath.Base(path)}
		if read(stack[0], "dm/suspended") != "1" {
			continue
		}
		device := observe.SuspendedDevice{Name: read(stack[0], "dm/name")}
		for i := 0; i < len(stack); i++ {
			device.Stalls = append(device.Stalls, read(stack[i], "dev"), "/dev/"+stack[i])
			if name := read(stack[i], "dm/name"); name != "" {
				device.Stalls = append(device.Stalls, "/dev/mapper/"+name)
			}
			above, _ := os.ReadDir(filepath.Join(dir, stack[i], "holders"))
			for _, entry := range above {
				if !slices.Contains(stack, entry.Name()) {
					stack = append(stack, entry.Name())
				}
			}
		}
		out.Send(device)
	}
	return nil
}}
