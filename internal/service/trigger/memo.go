package trigger

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/go-json-experiment/json"
	"github.com/google/renameio/v2"
)

// memo is the stored form of every rule's handled threads.
type memo struct {
	Format  int         `json:"format"`
	Threads []memoEntry `json:"threads"`
}

type memoEntry struct {
	Rule       string `json:"rule"`
	TID        int    `json:"tid"`
	StartTicks uint64 `json:"start_ticks"`
	Switches   uint64 `json:"switches"`
}

const memoFormat = 1

func (e *Engine) writeMemo() {
	m := memo{Format: memoFormat}
	e.mu.Lock()
	for _, r := range e.rules {
		for id, switches := range r.handled {
			m.Threads = append(m.Threads, memoEntry{r.Name, id.tid, id.start, switches})
		}
	}
	e.mu.Unlock()
	data, err := json.Marshal(m)
	if err == nil {
		err = renameio.WriteFile(e.memo, data, 0o600, renameio.WithTempDir(filepath.Dir(e.memo)))
	}
	if err != nil {
		e.log.Warn("a restart will capture these hangs again", "error", err)
	}
}

func (e *Engine) readMemo() map[string]map[threadID]uint64 {
	var m memo
	data, err := os.ReadFile(e.memo)
	if err == nil {
		err = json.Unmarshal(data, &m)
	}
	if err != nil || m.Format != memoFormat {
		if !errors.Is(err, fs.ErrNotExist) {
			e.log.Warn("hangs from before the restart will be captured again", "file", e.memo, "format", m.Format, "error", err)
		}
		return nil
	}
	handled := map[string]map[threadID]uint64{}
	for _, t := range m.Threads {
		if handled[t.Rule] == nil {
			handled[t.Rule] = map[threadID]uint64{}
		}
		handled[t.Rule][threadID{t.TID, t.StartTicks}] = t.Switches
	}
	return handled
}
