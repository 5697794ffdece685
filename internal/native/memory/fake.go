package memory

// Segment is some bytes at an address.
type Segment struct {
	Addr uint64
	Data []byte
}

// Fake is memory made of segments, for tests and fuzz targets. Where they overlap, the first counts.
type Fake []Segment

// ReadAt reads at an address.
func (f Fake) ReadAt(p []byte, offset int64) (n int, err error) {
	if n = len(f.Read(uint64(offset), p, nil)); n < len(p) {
		return n, ErrUnreadable
	}
	return n, nil
}

// Read makes it a Source.
func (f Fake) Read(addr uint64, buf []byte, _ Absent) []byte {
	done := 0
	for before := -1; done < len(buf) && done > before; {
		before = done
		for _, s := range f {
			if at := addr + uint64(done); at >= s.Addr && at-s.Addr < uint64(len(s.Data)) {
				done += copy(buf[done:], s.Data[at-s.Addr:])
				break
			}
		}
	}
	return buf[:done]
}
