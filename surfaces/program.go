package surfaces

import (
	"os"
	"sync"
	"time"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/helper"
	"github.com/procwitness/procwitness/internal/observe"
)

// retryLoadAfter keeps a daemon from paying for a hopeless load at every scan.
const retryLoadAfter = 10 * time.Minute

// Program keeps the eBPF iterator loaded from one helper to the next. The zero value is ready, and
// it is safe for concurrent use.
type Program struct {
	mu       sync.Mutex
	files    []*os.File
	refusal  observe.Outcome
	refuseTo time.Time
}

// Loaded reports whether using the iterator is now free of the cost of loading it.
func (p *Program) Loaded() bool {
	files, _ := p.get()
	return files != nil
}

// Close unloads the iterator.
func (p *Program) Close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	closeAll(p.files)
	p.files = nil
}

func (p *Program) get() ([]*os.File, observe.Outcome) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if time.Now().Before(p.refuseTo) {
		return nil, p.refusal
	}
	return p.files, observe.OK
}

func (p *Program) learn(result helper.Result) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case result.Status == evidence.StatusUnsupported:
		p.refusal, p.refuseTo = result.Outcome, time.Now().Add(retryLoadAfter)
	case p.files == nil && len(result.Files) > 0:
		p.files = result.Files
	default:
		closeAll(result.Files)
	}
}

func closeAll(files []*os.File) {
	for _, f := range files {
		_ = f.Close()
	}
}
