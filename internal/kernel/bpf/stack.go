package bpf

import (
	"fmt"
	"strconv"
	"strings"
)

// Frame is a line of /proc/PID/stack.
type Frame struct {
	Function string // the address in hex if the kernel has no name for it
	Module   string // empty for the kernel itself
	Offset   uint64
}

// Stack is a kernel stack, innermost frame first.
type Stack []Frame

// stackTable has the kernel name each address once. It lasts for one query, because modules come
// and go.
type stackTable struct {
	link   link
	stacks map[string]*Stack // by the bytes of their addresses
	frames map[uint64]Frame
	key    []byte
	text   [1024]byte
}

// next decodes the chunks of one stack. It returns nil if the kernel failed to take it.
func (s *stackTable) next(output *[]byte, exited bool) (*Stack, error) {
	s.key = s.key[:0]
	for range 2 {
		size := int(take[int64](output, 1)[0])
		if size < 0 {
			if exited {
				break // its stack has been freed
			}
			return nil, nil
		}
		s.key = append(s.key, take[byte](output, size)...)
		if size < 8*int(tasksLimitCHUNK_FRAMES) {
			break
		}
	}
	if stack, ok := s.stacks[string(s.key)]; ok {
		return stack, nil
	}
	if s.stacks == nil {
		s.stacks, s.frames = map[string]*Stack{}, map[uint64]Frame{}
	}
	raw := s.key
	addresses := take[uint64](&raw, len(raw)/8)
	stack := make(Stack, len(addresses))
	for i, address := range addresses {
		var err error
		if stack[i], err = s.frame(address); err != nil {
			return nil, fmt.Errorf("naming a kernel frame: %w", err)
		}
	}
	s.stacks[string(s.key)] = &stack
	return &stack, nil
}

func (s *stackTable) frame(address uint64) (Frame, error) {
	if frame, ok := s.frames[address]; ok {
		return frame, nil
	}
	pass, err := s.link.begin()
	if err != nil {
		return Frame{}, err
	}
	defer pass.close()
	n, err := pass.read(s.text[:], request{want: tasksWantWANT_NAME, address: address})
	if err != nil {
		return Frame{}, err
	}
	frame := Frame{Function: fmt.Sprintf("%#x", address)} // stays if the name overflowed the kernel's buffer
	if n > 0 {
		frame = parseFrame(string(s.text[:n]))
	}
	s.frames[address] = frame
	return frame, nil
}

// parseFrame parses what %pB prints: "nfs_wait_bit_killable+0xd/0x70 [nfs]".
func parseFrame(line string) Frame {
	symbol, module, _ := strings.Cut(line, " [")
	function, place, _ := strings.Cut(symbol, "+0x")
	place, _, _ = strings.Cut(place, "/")
	offset, _ := strconv.ParseUint(place, 16, 64)
	return Frame{Function: function, Module: strings.TrimSuffix(module, "]"), Offset: offset}
}
