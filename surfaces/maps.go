package surfaces

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/internal/redact"
)

var mapsFile = processFile{
	id: observe.Maps, name: "maps", needs: execLock | mmapLock, limit: 16 << 20, userOnly: true,
	parse: func(p *observe.Process, r *observe.Reading) (err error) {
		p.Maps, err = parseMaps(r.Artifact)
		r.Artifact = redactMaps(p.Maps, r.Artifact)
		observe.SetFacts(r, count{len(p.Maps)})
		return err
	},
}

// outgrewMaps reports whether a thread is on a stack or in code that the memory map lacks, as the map may be the older.
func (t *Target) outgrewMaps() bool {
	for i := range t.Threads {
		if call := &t.Threads[i].Call; call.SP != 0 {
			_, hasStack := observe.MappingAt(t.Maps, call.SP)
			if _, hasCode := observe.MappingAt(t.Maps, call.PC); !hasStack || !hasCode {
				return true
			}
		}
	}
	return false
}

// redactMaps cleans the paths in the text, and in the list. There a file with code keeps its path, to be opened by.
func redactMaps(maps []observe.Mapping, text []byte) []byte {
	cleaned, hasCode := map[string]string{}, map[string]bool{}
	for i, m := range maps {
		if i == 0 || m.Path != maps[i-1].Path {
			if clean := redact.Path(m.Path); clean != m.Path {
				cleaned[m.Path] = clean
			}
		}
		if m.Exec {
			hasCode[m.Path] = true
		}
	}
	if len(cleaned) == 0 {
		return text
	}
	for i, m := range maps {
		if clean, ok := cleaned[m.Path]; ok && !hasCode[m.Path] {
			maps[i].Path = clean
		}
	}
	var out []byte
	for line := range bytes.Lines(text) {
		if start := bytes.IndexAny(line, "/["); start >= 0 {
			line = fmt.Appendln(slices.Clip(line[:start]), redact.Path(strings.TrimSuffix(string(line[start:]), "\n")))
		}
		out = append(out, line...)
	}
	return out
}

// parseMaps parses /proc/PID/maps (fs/proc/task_mmu.c). The file is not a snapshot: when mappings
// change between two reads, one can overlap the one before, and the later line wins.
func parseMaps(data []byte) ([]observe.Mapping, error) {
	lines, err := parseLines(data, parseMapping)
	maps := lines[:0]
	for _, m := range lines {
		for len(maps) > 0 && maps[len(maps)-1].End > m.Start {
			maps = maps[:len(maps)-1]
		}
		maps = append(maps, m)
	}
	return maps, err
}

func parseMapping(line string) (observe.Mapping, error) {
	var fields [5]string
	for i := range fields {
		fields[i], line, _ = strings.Cut(line, " ")
	}
	start, end, _ := strings.Cut(fields[0], "-")
	major, minor, _ := strings.Cut(fields[3], ":")
	if len(fields[1]) != len("rwxp") {
		return observe.Mapping{}, errors.New("no permissions field")
	}
	var n numbers
	m := observe.Mapping{
		Start: n.uint(start, 16), End: n.uint(end, 16), Offset: n.uint(fields[2], 16),
		Read: fields[1][0] == 'r', Exec: fields[1][2] == 'x', Shared: fields[1][3] == 's', Inode: n.uint(fields[4], 10),
		Path: strings.ReplaceAll(strings.TrimLeft(line, " "), `\012`, "\n"),
	}
	if m.Inode != 0 {
		m.Device = n.hexDevice(major, minor)
	}
	if n.err == nil && m.End <= m.Start {
		return m, errors.New("the range is empty")
	}
	return m, n.err
}
