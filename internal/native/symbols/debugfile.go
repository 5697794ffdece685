package symbols

import (
	"errors"
	"hash/crc32"
	"io/fs"
	"path"
	"strings"

	"github.com/procwitness/procwitness/internal/native/elffile"
)

const (
	debugRoot = "/usr/lib/debug"
	// maxChecksummed bounds a debug file that only the checksum of its whole content can vouch for.
	maxChecksummed = 64 << 20
)

// DebugFile returns the separate debug file that belongs to this very build, or nil.
func (m *Module) DebugFile() (*elffile.File, error) {
	return m.debug.get(m.findDebugFile)
}

func (m *Module) findDebugFile() (*elffile.File, error) {
	id, err := m.file.BuildID()
	if err != nil {
		return nil, err
	}
	var paths []string
	if len(id) > 2 && strings.Trim(id, "0123456789abcdef") == "" {
		paths = append(paths, debugRoot+"/.build-id/"+id[:2]+"/"+id[2:]+".debug")
	}
	link, checksum := m.debugLink()
	if dir := path.Dir(m.path); link != "" && path.IsAbs(dir) {
		paths = append(paths, path.Join(dir, link), path.Join(dir, ".debug", link), path.Join(debugRoot, dir, link))
	}
	var failed error
	for _, p := range paths {
		if p == m.path {
			continue
		}
		f, err := m.openMatching(p, id, checksum)
		if f != nil {
			return f, nil
		}
		if failed == nil && !errors.Is(err, fs.ErrNotExist) {
			failed = readerError(err)
		}
	}
	return nil, failed
}

// debugLink returns the file name and the CRC-32 in .gnu_debuglink, if that is sound.
func (m *Module) debugLink() (string, uint32) {
	s, _ := m.file.Section(".gnu_debuglink")
	name, _ := s.String(0, 255)
	sum, err := s.Bytes(uint64(len(name)+4)&^3, 4)
	if err != nil || strings.Contains(name, "/") || strings.Trim(name, ".") == "" {
		return "", 0
	}
	return name, le.Uint32(sum)
}

func (m *Module) openMatching(path, id string, checksum uint32) (*elffile.File, error) {
	r, size, err := m.open(path)
	if err != nil {
		return nil, err
	}
	f, err := elffile.Open(r, size)
	if err != nil {
		return nil, err
	}
	if id != "" {
		if have, err := f.BuildID(); have != id {
			return nil, err
		}
		return f, nil
	}
	if size > maxChecksummed {
		return nil, nil
	}
	var have uint32
	err = f.Whole.Stream(func(_ uint64, piece []byte) bool {
		have = crc32.Update(have, crc32.IEEETable, piece)
		return true
	})
	if err != nil || have != checksum {
		return nil, err
	}
	return f, nil
}
