package mcp

import (
	"slices"
	"sync"
)

// memoryLimit bounds the bundles that are kept for later calls.
const memoryLimit = 256 << 20

// memory holds the latest bundles of this server, oldest first.
type memory struct {
	mu      sync.Mutex
	limit   int
	held    []held
	bytes   int
	dropped int             // how many came before held[0]
	sealed  map[string]bool // the IDs of what this server sealed, held or not
}

func (m *memory) own(id string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.sealed == nil {
		m.sealed = map[string]bool{}
	}
	m.sealed[id] = true
}

func (m *memory) owns(id string) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.sealed[id]
}

type held struct {
	summary summary
	data    []byte
}

func (m *memory) put(s summary, data []byte) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.held, m.bytes = append(m.held, held{s, data}), m.bytes+len(data)
	for m.bytes > m.limit && len(m.held) > 1 {
		m.bytes -= len(m.held[0].data)
		m.held, m.dropped = slices.Delete(m.held, 0, 1), m.dropped+1
	}
}

func (m *memory) get(id string) []byte {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, h := range m.held {
		if h.summary.ID == id {
			return h.data
		}
	}
	return nil
}

func (m *memory) summaries() (all []summary, dropped int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, h := range m.held {
		all = append(all, h.summary)
	}
	return all, m.dropped
}
