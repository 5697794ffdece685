package bpf

import (
	"fmt"
	"slices"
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
	text   []byte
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
	unnamed := slices.DeleteFunc(slices.Clone(addresses), func(address uint64) bool {
		_, named := s.frames[address]
		return named
	})
	for batch := range slices.Chunk(unnamed, int(tasksLimitNAME_BATCH)) {
		if err := s.name(batch); err != nil {
			return nil, fmt.Errorf("naming kernel frames: %w", err)
		}
	}
	stack := make(Stack, len(addresses))
	for i, address := range addresses {
		stack[i] = s.frames[address]
	}
	s.stacks[string(s.key)] = &stack
	return &stack, nil
}

func (s *stackTable) name(addresses []uint64) error {
	const longestLine = 1024
	if s.text == nil {
		s.text = make([]byte, longestLine*int(tasksLimitNAME_BATCH))
	}
	pass, err := s.link.begin()
	if err != nil {
		return err
	}
	defer pass.close()
	n, err := pass.read(s.text, request{want: tasksWantWANT_NAMES, operand: uint32(len(addresses)), addresses: &addresses[0]})
	if err != nil {
		return err
	}
	lines := strings.Split(string(s.text[:n]), "\n")
	if len(lines) != len(addresses)+1 {
		return fmt.Errorf("got %d names for %d addresses", len(lines)-1, len(addresses))
	}
	for i, address := range addresses {
		s.frames[address] = parseFrame(lines[i])
	}
	return nil
}

// parseFrame parses what %pB prints: "nfs_wait_bit_killable+0xd/0x70 [nfs]".
func parseFrame(line string) Frame {
	symbol, module, _ := strings.Cut(line, " [")
	function, place, _ := strings.Cut(symbol, "+0x")
	place, _, _ = strings.Cut(place, "/")
	offset, _ := strconv.ParseUint(place, 16, 64)
	return Frame{Function: function, Module: strings.TrimSuffix(module, "]"), Offset: offset}
}
