package hotspot

// stream reads the JVM's packed numbers, of one to five bytes each.
type stream struct {
	*jvm
	at uint64
}

func (s *stream) byte() uint32 {
	s.at++
	return uint32(s.U8(s.at - 1))
}

func (s *stream) unsigned() (sum uint32) {
	const continues, bits, longest = 192, 6, 5
	var raised uint32 // from 20 on, no byte is 0
	if s.major >= 20 {
		raised = 1
	}
	for i := range longest {
		b := s.byte()
		if sum += (b - raised) << (bits * i); b < continues {
			break
		}
	}
	return sum
}

func (s *stream) signed() int {
	n := s.unsigned()
	return int(int32(n>>1) ^ -int32(n&1))
}
