package surfaces

import (
	"strings"

	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/internal/redact"
)

// redactedCount is the facts of a list that secrets were taken out of before it was hashed.
type redactedCount struct {
	Count    int `json:"count"`
	Redacted int `json:"redacted"`
}

// The command line is redacted as it is read, so that nothing later sees it as it was.
var cmdlineSource = source{
	id: observe.Cmdline, from: "/proc/PID/cmdline", when: forSeeds, blocks: mmapLock, userOnly: true, whyEmpty: "empty_file",
	read: func(rd *read) observe.Outcome {
		got, p := rd.fetch(rd.ctx, rd.target, rd.blocks, rd.id, 128<<10, "cmdline")[0], rd.target.Process
		if len(got.Data) == 0 {
			return got.Outcome
		}
		clean := redact.Arguments
		if rd.FullCommandLines {
			clean = redact.FullArguments
		}
		p.Cmdline, p.Redacted = clean(parseCmdline(got.Data))
		for _, arg := range p.Cmdline {
			rd.out.Artifact = append(rd.out.Artifact, cell(arg)+"\n"...)
		}
		observe.SetFacts(&rd.out, redactedCount{len(p.Cmdline), p.Redacted})
		return got.Outcome
	},
}

// parseCmdline splits /proc/PID/cmdline. A process that set its own title pads it with NULs.
func parseCmdline(data []byte) []string {
	return strings.Split(strings.TrimRight(string(data), "\x00"), "\x00")
}
