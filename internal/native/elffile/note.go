package elffile

import (
	"encoding/hex"
	"errors"
)

const (
	maxNotes     = 4096 // bytes of one note segment that are looked at
	maxBuildID   = 128
	noteGNUBuild = 3
	noteGoBuild  = 4
)

// BuildID returns the GNU build ID in hex, or else Go's build ID as it stands, or else "".
func (f *File) BuildID() (string, error) {
	var ids buildIDs
	for _, s := range f.segments {
		if s.kind == segmentNote && ids.gnu == "" {
			ids.read(s.Region)
		}
	}
	// Go's linker leaves the GNU note out of PT_NOTE, and a debug file's segments may be stale.
	if ids.gnu == "" && ids.err == nil {
		ids.keep(f.needSections())
		for _, s := range f.sections {
			if s.kind == sectionNote && ids.gnu == "" {
				ids.read(s.Region)
			}
		}
	}
	if ids.gnu != "" {
		return ids.gnu, nil
	}
	return ids.golang, ids.err
}

type buildIDs struct {
	gnu, golang string
	err         error
}

// keep records a failure of the reader. A damaged note only means that there is no ID.
func (ids *buildIDs) keep(err error) {
	if err != nil && !errors.Is(err, ErrCorrupt) && !errors.Is(err, ErrNotInMemory) {
		ids.err = err
	}
}

func (ids *buildIDs) read(r Region) {
	notes, err := r.Bytes(0, min(r.Size, maxNotes))
	if err != nil {
		ids.keep(err)
		return
	}
	padded := func(n uint64) uint64 { return (n + 3) &^ 3 }
	for len(notes) >= 12 {
		nameSize, size, kind := uint64(le.Uint32(notes)), uint64(le.Uint32(notes[4:])), le.Uint32(notes[8:])
		start := 12 + padded(nameSize)
		if start+size > uint64(len(notes)) {
			return
		}
		name, body := string(notes[12:start]), notes[start:start+size]
		switch {
		case size > maxBuildID:
		case name == "GNU\x00" && kind == noteGNUBuild:
			ids.gnu = hex.EncodeToString(body)
		case name == "Go\x00\x00" && kind == noteGoBuild && printable(body):
			ids.golang = string(body)
		}
		notes = notes[min(start+padded(size), uint64(len(notes))):]
	}
}

func printable(text []byte) bool {
	for _, c := range text {
		if c <= ' ' || c > '~' || c == '\\' {
			return false
		}
	}
	return true
}
