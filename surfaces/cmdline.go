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

var cmdlineFile = processFile{
	id: observe.Cmdline, name: "cmdline", needs: mmapLock, limit: 128 << 10, userOnly: true,
	parse: func(p *observe.Process, r *observe.Reading) error {
		p.Cmdline, p.Redacted = redact.Arguments(parseCmdline(r.Artifact))
		r.Artifact = nil
		for _, arg := range p.Cmdline {
			r.Artifact = append(r.Artifact, cell(arg)+"\n"...)
		}
		observe.SetFacts(r, redactedCount{len(p.Cmdline), p.Redacted})
		return nil
	},
}

// parseCmdline splits /proc/PID/cmdline. A process that set its own title pads it with NULs.
func parseCmdline(data []byte) []string {
	return strings.Split(strings.TrimRight(string(data), "\x00"), "\x00")
}
