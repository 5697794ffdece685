package surfaces

import (
	"bytes"
	"errors"
	"fmt"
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

var mountsSource = source{
	id: observe.Mounts, from: "/proc/PID/" + mountsFileName, when: forEvery, userOnly: true, whyEmpty: "empty_file",
	read: func(rd *read) observe.Outcome {
		got := rd.fetch(rd.ctx, rd.target, 0, rd.id, mountsLimit, mountsFileName)[0]
		if len(got.Data) == 0 {
			return got.Outcome
		}
		table := &rd.shared.mounts
		if !bytes.Equal(table.raw, got.Data) {
			clean := redactMounts(got.Data)
			table.raw, table.artifact = got.Data, redactMountPoints(clean)
			table.mounts, table.err = parseMounts(clean)
			if table.shown = table.mounts; !bytes.Equal(clean, table.artifact) {
				table.shown, _ = parseMounts(table.artifact) // it has the same lines
			}
		}
		rd.target.Mounts, rd.target.trueMounts, rd.out.Artifact = table.shown, table.mounts, table.artifact
		observe.SetFacts(&rd.out, redactedCount{len(table.mounts), bytes.Count(table.artifact, []byte(redact.Mark))})
		if table.err != nil {
			return worse(got.Outcome, observe.OutcomeOf(fmt.Errorf("%s: %w", mountsFileName, table.err)))
		}
		return got.Outcome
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

// redactMountPoints cleans the paths. A binary is opened only if its mount is known to be safe, which takes the true ones.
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
