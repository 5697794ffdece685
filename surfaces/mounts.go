package surfaces

import (
	"bytes"
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/internal/redact"
)

const (
	mountsFileName = "mountinfo"
	mountsLimit    = 8 << 20
)

var mountsFile = processFile{
	id: observe.Mounts, name: mountsFileName, limit: mountsLimit, userOnly: true,
	parse: func(p *observe.Process, r *observe.Reading) (err error) {
		r.Artifact = redactMounts(r.Artifact)
		p.Mounts, err = parseMounts(r.Artifact)
		r.Artifact = redactMountPoints(r.Artifact)
		observe.SetFacts(r, redactedCount{len(p.Mounts), bytes.Count(r.Artifact, []byte(redact.Mark))})
		return err
	},
}

// redactMounts cleans the fields that whoever mounted a filesystem wrote: its type, source and options.
func redactMounts(data []byte) []byte {
	escape := strings.NewReplacer(`\`, `\134`, " ", `\040`, "\t", `\011`, "\n", `\012`)
	out := make([]byte, 0, len(data))
	for line := range strings.Lines(string(data)) {
		line, whole := strings.CutSuffix(line, "\n")
		if !whole { // half a secret is in no known form
			break
		}
		paths, chosen, _ := strings.Cut(line, " - ")
		out = append(append(out, paths...), " -"...)
		for i, field := range strings.SplitN(chosen, " ", 3) {
			clean := redact.MountSource
			if i == 2 {
				clean = redact.MountOptions
			}
			out = append(append(out, ' '), escape.Replace(clean(unescapeOctal(field)))...)
		}
		out = append(out, '\n')
	}
	return out
}

// redactMountPoints comes after parsing, as a binary is opened only if its mount is known to be safe.
func redactMountPoints(data []byte) []byte {
	const root, point = 3, 4
	out := make([]byte, 0, len(data))
	for line := range strings.Lines(string(data)) {
		if fields := strings.SplitN(line, " ", point+2); len(fields) > point+1 {
			fields[root], fields[point] = redact.Path(fields[root]), redact.Path(fields[point])
			line = strings.Join(fields, " ")
		}
		out = append(out, line...)
	}
	return out
}

// parseMounts parses /proc/PID/mountinfo (fs/proc_namespace.c).
func parseMounts(data []byte) ([]observe.Mount, error) {
	return parseLines(data, func(line string) (observe.Mount, error) {
		// An empty source is an empty field, so runs of spaces must not be merged.
		fields := strings.Split(line, " ")
		const fixed = 6
		dash := fixed + slices.Index(fields[min(fixed, len(fields)):], "-")
		if dash < fixed || len(fields) < dash+4 {
			return observe.Mount{}, errors.New("too few fields")
		}
		var n numbers
		major, minor, _ := strings.Cut(fields[2], ":")
		return observe.Mount{
			ID: n.int(fields[0]), Device: observe.Device(n.uint(major, 10), n.uint(minor, 10)),
			Root: unescapeOctal(fields[3]), Point: unescapeOctal(fields[4]),
			Type: unescapeOctal(fields[dash+1]), Source: unescapeOctal(fields[dash+2]), Options: fields[dash+3],
		}, n.err
	})
}

// unescapeOctal undoes the \040 that the kernel writes for a space, and the like.
func unescapeOctal(text string) string {
	var out strings.Builder
	for {
		i := strings.IndexByte(text, '\\')
		if i < 0 || i+4 > len(text) {
			return out.String() + text
		}
		if value, err := strconv.ParseUint(text[i+1:i+4], 8, 8); err == nil {
			out.WriteString(text[:i])
			out.WriteByte(byte(value))
			text = text[i+4:]
		} else {
			out.WriteString(text[:i+1])
			text = text[i+1:]
		}
	}
}
