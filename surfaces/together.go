package surfaces

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/procwitness/procwitness/helper"
	"github.com/procwitness/procwitness/internal/kernel/headroom"
	"github.com/procwitness/procwitness/internal/observe"
)

// MaxTogether caps the processes whose files one helper has open.
const MaxTogether = 32

// Owner is equal for processes whose files may be open in one helper. That parses their memory, so it must not have
// that of another user, or of another container.
func (t *Target) Owner() string {
	if t.Namespaces["mnt"] == "" {
		return fmt.Sprint("only ", t.PID)
	}
	return fmt.Sprint(t.UID, t.Namespaces["mnt"], t.Namespaces["user"])
}

// Together calls read for each of some targets. Where that opens their binaries, those of one owner share a helper, as
// starting one and parsing the libraries is most of the cost of a small process.
func (r *Reader) Together(ctx context.Context, targets []*Target, read func(*Target)) {
	targets = slices.SortedStableFunc(slices.Values(targets), func(x, y *Target) int { return cmp.Compare(x.Owner(), y.Owner()) })
	for i, t := range targets {
		if ctx.Err() == nil && !headroom.Tight() {
			r.upcoming = targets[i+1 : min(len(targets), i+MaxTogether)]
		}
		read(t)
		r.upcoming = nil
	}
}

// openTogether has one helper open the files of a process and of those that will be read after it, unless a helper
// has them open. Whatever it does not open is left to a helper of its own.
func (r *Reader) openTogether(ctx context.Context, b *binaries) {
	if len(r.upcoming) == 0 || r.session.Keeps(b.helper) && b.opened != "" || b.isRemote() {
		return
	}
	group := []*binaries{b}
	for _, t := range r.upcoming {
		if _, none := t.noUserSide(); none || t.Owner() != b.target.Owner() || len(t.Maps) == 0 || len(t.stalled) > 0 {
			continue
		}
		if t.binaries == nil && t.Readings.Find(observe.UserStack) == nil && !b.exeDone {
			t.binaries = newBinaries(t)
		}
		if other := t.binaries; other != nil && (!other.exeDone || t.Kept || len(other.suspects) > 0) && !other.isRemote() {
			group = append(group, other)
		}
	}
	if len(group) == 1 {
		return
	}
	in := 0
	for _, one := range group {
		opening, leave := one.admit(ctx, r, true)
		result := ask(ctx, r, one.target, 0, openJob, helper.Call[binariesRequest, bool]{
			Surface: opening.Surface, Files: []*os.File{one.target.live}, Request: opening.Request, Resume: &opening.Request, In: in, Keep: true,
		})
		if leave(); !result.IsOK() {
			one.ruleOutStall(result)
			return
		}
		in, one.helper, one.opened = result.Helper, result.Helper, one.opening(opening.Request)
	}
}

// sharedFiles is what a reader has read for one process, and the next is likely to have in common with it.
type sharedFiles struct {
	cgroups   map[string][]fileContent
	cgroupsAt time.Time
	mounts    struct {
		raw, artifact []byte
		mounts, shown []observe.Mount
		err           error
	}
}

// fetchCgroupFiles reads the files of a cgroup once for the processes in it that are read at about one time.
func (r *Reader) fetchCgroupFiles(ctx context.Context, t *Target, surface string, paths []string) []fileContent {
	const holdFor, limit = 50 * time.Millisecond, 64 << 10
	s, key := &r.shared, strings.Join(paths, "\x00")
	if s.cgroups == nil || time.Since(s.cgroupsAt) > holdFor {
		s.cgroups, s.cgroupsAt = map[string][]fileContent{}, time.Now()
	}
	if s.cgroups[key] == nil {
		s.cgroups[key] = r.fetch(ctx, t, 0, surface, limit, paths...)
	}
	return s.cgroups[key]
}
