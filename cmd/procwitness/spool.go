package main

import "sync"

// spool writes in order and in the background, so that a slow reader holds up nobody.
type spool struct {
	write func([]byte) error

	mu      sync.Mutex
	queue   [][]byte
	busy    bool
	err     error
	writing sync.WaitGroup
}

// add queues data, which must not change afterwards. It returns the error of an earlier write.
func (s *spool) add(data []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err == nil {
		s.queue = append(s.queue, data)
	}
	if !s.busy {
		s.busy = true
		s.writing.Go(s.drain)
	}
	return s.err
}

func (s *spool) drain() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for len(s.queue) > 0 && s.err == nil {
		data := s.queue[0]
		s.queue[0], s.queue = nil, s.queue[1:]
		s.mu.Unlock()
		err := s.write(data)
		s.mu.Lock()
		s.err = err
	}
	s.busy = false
}

// wait returns when everything is written, or a write has failed.
func (s *spool) wait() error {
	s.writing.Wait()
	return s.err
}
