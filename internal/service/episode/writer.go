package episode

import (
	"context"
	"errors"
	"time"
)

// surveyEvery is how often the files are compared with what was written.
const surveyEvery = time.Minute

// Run reads the history, and keeps its files in line with it until ctx ends. It may be stuck on the disk for ever.
func (h *History) Run(ctx context.Context) {
	var surveyed time.Time
	for first := true; ; first = false {
		last := ctx.Err() != nil
		err := h.load()
		if first {
			close(h.tried)
		}
		if err == nil && (last || time.Since(surveyed) >= surveyEvery) {
			surveyed, err = time.Now(), h.scanFiles()
		}
		if err == nil {
			err = h.flush()
		}
		h.rest(err)
		if last {
			return
		}
		pause := surveyEvery
		if err != nil {
			pause = diskTimeout
		}
		select {
		case <-h.wake:
			surveyed = time.Time{} // a hang is when the files matter
		case <-time.After(pause):
		case <-ctx.Done():
		}
	}
}

// step starts the clock of one use of the disk.
func (h *History) step() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.busySince = time.Now()
}

func (h *History) rest(err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if err != nil && h.err == nil {
		h.Log.Error("the history cannot be saved, and waits in memory", "error", err)
	} else if err == nil && h.err != nil {
		h.Log.Info("the history is saved again")
	}
	h.busySince, h.err = time.Time{}, err
}

func (h *History) load() error {
	if h.disk.own != nil {
		return nil
	}
	if err := h.Held(); err != nil {
		return err
	}
	h.step()
	files, err := h.disk.scanFiles()
	if err != nil {
		return err
	}
	var (
		found   = map[string]*entry{}
		damaged []string
	)
	for id, file := range files {
		h.step()
		switch r, err := h.disk.read(id, file); {
		case err == nil:
			found[id] = &entry{latest: r, shown: r, saved: r, file: file}
		case errors.Is(err, errDamaged):
			h.Log.Error("an episode is lost", "file", h.disk.path(id), "error", err)
			damaged = append(damaged, id)
		case errors.Is(err, errNewer):
			h.Log.Warn("an episode is left out", "file", h.disk.path(id), "error", err)
		default:
			return err
		}
	}
	h.withSpooled(found)
	h.disk.own = map[string]bool{}
	h.mu.Lock()
	for _, e := range found {
		episode := e.latest.Episode
		if h.entries[episode.ID], h.disk.own[episode.ID] = e, true; episode.Open {
			h.inherited = append(h.inherited, e.latest)
		}
	}
	if h.loaded = true; len(damaged) > 0 {
		h.lostAt = time.Now()
	}
	h.announce()
	h.mu.Unlock()
	h.disk.sweep(damaged)
	return nil
}

// scanFiles finds the files that were deleted or changed, so that they are written again from memory.
func (h *History) scanFiles() error {
	h.step()
	files, err := h.disk.scanFiles()
	if err != nil {
		return err
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	spoiled := 0
	for id, e := range h.entries {
		if e.saved != nil && files[id] != e.file {
			e.saved, spoiled = nil, spoiled+1
		}
	}
	if spoiled > 0 {
		h.Log.Warn("files of episodes were deleted or changed, and are written again", "count", spoiled)
	}
	return nil
}

// flush removes first, which needs no free space. A file that cannot be written holds up no other.
func (h *History) flush() (err error) {
	var (
		gone  []string
		dirty = map[*entry]*record{}
	)
	h.mu.Lock()
	h.trim()
	for id := range h.disk.own {
		if h.entries[id] == nil {
			gone = append(gone, id)
		}
	}
	for _, e := range h.entries {
		if e.saved != e.latest {
			dirty[e] = e.latest
		}
	}
	inUse := h.inUse
	h.mu.Unlock()
	for _, id := range gone {
		h.step()
		if failure := h.disk.remove(id); failure != nil {
			err = failure
		}
	}
	for e, r := range dirty {
		h.step()
		file, failure := h.disk.write(r)
		if failure != nil {
			err = failure
			continue
		}
		h.mu.Lock()
		e.saved, e.file = r, file
		h.show(e, r)
		h.mu.Unlock()
	}
	if err == nil {
		h.emptySpool()
	}
	if err == nil && inUse {
		h.step()
		h.disk.keepReserve()
	}
	return err
}
