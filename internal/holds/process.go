// Package holds tells whether those behind a cause have let go. That nobody waits any more does not show it: waiters
// time out, and are restarted. Of notes what each holder had, and Check compares that with a later reading of it.
//
// It goes by what bundles hold, so it works on those of a daemon and of earlier releases too.
package holds

import (
	"slices"
	"strings"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/surfaces"
)

// process is what a bundle says of its subject, or of a related process.
type process struct {
	threads []evidence.Thread
	files   []observe.Descriptor
	// allFiles says that the table of descriptors was read whole.
	allFiles bool
	runtime  *evidence.RuntimeFacts
}

func processIn(b *evidence.Bundle, pid int) (p process) {
	p.threads, p.runtime = b.Threads, b.Runtime(pid)
	if pid != b.Subject.PID {
		p.threads = nil
		if i := slices.IndexFunc(b.Related, func(r evidence.Related) bool { return r.PID == pid }); i >= 0 {
			p.threads = b.Related[i].Threads
		}
	}
	table, whole := artifact(b, surfaceOf(b, observe.FDs, pid))
	files, err := surfaces.ParseDescriptors(table)
	p.files, p.allFiles = files, whole && err == nil
	return p
}

func surfaceOf(b *evidence.Bundle, id string, pid int) string {
	if pid == b.Subject.PID {
		return id
	}
	return observe.RelatedID(id, pid)
}

// artifact returns the content of a surface, and whether that is all there was to read.
func artifact(b *evidence.Bundle, id string) (data []byte, whole bool) {
	i := slices.IndexFunc(b.Surfaces, func(s evidence.Surface) bool { return s.ID == id })
	if i < 0 || b.Surfaces[i].Artifact == nil {
		return nil, false
	}
	data, err := b.Artifacts[b.Surfaces[i].Artifact.Digest].Bytes()
	return data, err == nil && b.Surfaces[i].Status == evidence.StatusOK
}

// locksIn returns the rows of /proc/locks. They only add to what descriptors show, so some may be missing.
func locksIn(b *evidence.Bundle) []observe.Lock {
	table, _ := artifact(b, observe.Locks)
	rows, _ := surfaces.ParseLocks(table)
	return rows
}

func (p *process) thread(tid int) *evidence.Thread {
	if i := slices.IndexFunc(p.threads, func(t evidence.Thread) bool { return t.TID == tid }); i >= 0 {
		return &p.threads[i]
	}
	return nil
}

// switches counts the context switches of a thread, or with 0 of all. It is 0 if one of them is on a CPU.
func (p *process) switches(tid int) (sum uint64) {
	for _, t := range p.threads {
		if tid == 0 || t.TID == tid {
			if sum += t.Switches; t.State == "R" {
				return 0
			}
		}
	}
	return sum
}

// opened returns the descriptors of a file. The inode decides where it is known, as a file can have many names.
func (p *process) opened(inode uint64, name string) (found []observe.Descriptor) {
	for _, d := range p.files {
		same := strings.TrimSuffix(d.Target, " (deleted)") == strings.TrimSuffix(name, " (deleted)")
		if own := d.Key().Inode; inode != 0 && own != 0 {
			same = own == inode && !d.IsSocket()
		}
		if same {
			found = append(found, d)
		}
	}
	return found
}

func locksOf(files []observe.Descriptor) (locks []observe.Lock) {
	for _, d := range files {
		locks = append(locks, d.Locks...)
	}
	return locks
}

func overlaps(l observe.Lock, r evidence.ByteRange) bool { return l.Start <= r.End && r.Start <= l.End }
