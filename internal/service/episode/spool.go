package episode

import (
	"os"
	"time"
)

// Spill leaves the episodes that the disk has not taken in the spool, for the next daemon. It does not wait long, as
// the spool may be on the stuck disk after all.
func (h *History) Spill() {
	var unsaved []*record
	h.mu.Lock()
	for _, e := range h.entries {
		if e.saved != e.latest {
			unsaved = append(unsaved, e.latest)
		}
	}
	h.mu.Unlock()
	done := make(chan struct{})
	go func() {
		defer close(done)
		spool, room := disk{dir: h.Spool, own: map[string]bool{}}, int64(2*maxBytes)
		files, _ := spool.scanFiles() // a write finds the same fault
		for _, file := range files {
			room -= file.size
		}
		for _, r := range unsaved {
			if room -= int64(r.weight()); room < 0 {
				h.Log.Error("an episode is lost, as the spool is full", "episode", r.Episode.ID, "spool", h.Spool)
			} else if _, err := spool.write(r); err != nil {
				h.Log.Error("an episode is lost", "episode", r.Episode.ID, "error", err)
			}
		}
	}()
	select {
	case <-done:
	case <-time.After(diskTimeout / 4):
	}
}

// withSpooled adds what an earlier daemon has left in the spool to the entries that were read from the disk.
func (h *History) withSpooled(found map[string]*entry) {
	spool := disk{dir: h.Spool}
	files, _ := spool.scanFiles() // there is mostly none
	for id, file := range files {
		r, err := spool.read(id, file)
		switch saved := found[id]; {
		case err != nil:
			h.Log.Error("an episode is lost", "file", spool.path(id), "error", err)
		case saved == nil || saved.latest.Revision <= r.Revision:
			found[id] = &entry{latest: r, shown: r}
		}
		h.spooled = append(h.spooled, spool.path(id))
	}
}

// emptySpool is for when all that was in it is on the disk.
func (h *History) emptySpool() {
	for _, path := range h.spooled {
		_ = os.Remove(path) // a later revision wins over one that stays
	}
	h.spooled = nil
}
