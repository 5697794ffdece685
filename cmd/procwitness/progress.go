package main

import (
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"
)

const (
	progressAfter = time.Second
	progressEvery = 200 * time.Millisecond
)

// progress tells on standard error what a slow run is waiting for. On a terminal it is one line that is
// rewritten and then erased; anywhere else it is one plain line.
type progress struct {
	// The collection touches only these two, as mu is held through writes that a slow reader holds up.
	surface atomic.Pointer[string]
	stopped atomic.Bool

	mu       sync.Mutex
	to       *os.File
	started  time.Time
	timer    *time.Timer
	onScreen bool
}

func startProgress(to *os.File) *progress {
	p := &progress{to: to, started: time.Now()}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.timer = time.AfterFunc(progressAfter, p.show)
	return p
}

func (p *progress) doing(surface string) { p.surface.Store(&surface) }

func (p *progress) show() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.stopped.Load() {
		return
	}
	line := fmt.Sprintf("procwitness: still collecting after %.0f s", time.Since(p.started).Seconds())
	if surface := p.surface.Load(); surface != nil {
		line += ": reading " + *surface
	}
	if !isTerminal(p.to) || os.Getenv("TERM") == "dumb" {
		fmt.Fprintln(p.to, line)
		return
	}
	fmt.Fprint(p.to, "\r\x1b[K"+line)
	p.onScreen = true
	p.timer.Reset(progressEvery)
}

// pause takes the line off the screen until resume is called.
func (p *progress) pause() (resume func()) {
	p.mu.Lock()
	if p.onScreen {
		fmt.Fprint(p.to, "\r\x1b[K")
		p.onScreen = false
	}
	return p.mu.Unlock
}

func (p *progress) stop() { p.stopped.Store(true) }

func (p *progress) erase() { p.pause()() }
