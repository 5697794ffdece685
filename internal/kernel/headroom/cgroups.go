package headroom

import (
	"bytes"
	"math"
	"path"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/procwitness/procwitness/internal/kernel/procfile"
)

// A limit is one cgroup's bound on memory or on tasks, as open files. stat is -1 for tasks.
type limit struct{ bound, usage, stat int }

// limits are those that apply to one process.
type limits struct{ memory, pids []limit }

// findLimits opens the limits of the cgroups that a /proc/PID/cgroup file names, and of their ancestors. It looks
// where systemd and the container runtimes mount them, as a mount table can take long to read.
func findLimits(root string, membership []byte) (found limits) {
	for line := range strings.Lines(string(membership)) {
		fields := strings.SplitN(strings.TrimSuffix(line, "\n"), ":", 3)
		if len(fields) < 3 {
			continue
		}
		controllers := strings.Split(fields[1], ",")
		memory, pids := slices.Contains(controllers, "memory"), slices.Contains(controllers, "pids")
		if !memory && !pids && fields[1] != "" {
			continue
		}
		mount := path.Join(root, fields[1])
		if fields[1] == "" && procfile.Root.Has(root+"/unified/cgroup.procs") {
			mount += "/unified"
		}
		for _, dir := range lineage(mount, fields[2]) {
			if memory {
				found.memory = appendLimit(found.memory, dir, "memory.limit_in_bytes", "memory.usage_in_bytes", "memory.stat")
				found.memory = appendLimit(found.memory, dir, "memory.memsw.limit_in_bytes", "memory.memsw.usage_in_bytes", "memory.stat")
				if dir == mount { // the limits of the ancestors that a container cannot see
					found.memory = appendLimit(found.memory, dir, "memory.stat", "memory.usage_in_bytes", "memory.stat")
				}
			} else if !pids {
				found.memory = appendLimit(found.memory, dir, "memory.max", "memory.current", "memory.stat")
			}
			if pids || !memory {
				found.pids = appendLimit(found.pids, dir, "pids.max", "pids.current", "")
			}
		}
	}
	return found
}

// lineage returns the directories of a cgroup and of its ancestors. A container without a cgroup namespace has only its
// own part of the tree mounted, so the first names of the path may be missing.
func lineage(mount, cgroup string) (dirs []string) {
	below := strings.Trim(path.Join("/", cgroup), "/")
	for below != "" && !procfile.Root.Has(mount+"/"+below) {
		_, below, _ = strings.Cut(below, "/")
	}
	for dir := path.Join(mount, below); dir != mount; dir = path.Dir(dir) {
		dirs = append(dirs, dir)
	}
	return append(dirs, mount)
}

func appendLimit(list []limit, dir, bound, usage, stat string) []limit {
	open := func(name string) int {
		fd, _ := procfile.Root.OpenFD(dir+"/"+name, unix.O_RDONLY) // -1 reads as an empty file
		return fd
	}
	l := limit{open(bound), -1, -1}
	if l.most() == Unlimited {
		_ = unix.Close(l.bound)
		return list
	}
	if l.usage = open(usage); stat != "" {
		l.stat = open(stat)
	}
	return append(list, l)
}

func read(fd int, buf []byte) []byte {
	n, _ := unix.Pread(fd, buf, 0)
	return buf[:max(n, 0)]
}

func number(text []byte) (int64, bool) {
	n, err := strconv.ParseUint(string(bytes.TrimSpace(text)), 10, 63)
	return int64(n), err == nil
}

// counter returns the value of the first of the keys that memory.stat has.
func counter(stat []byte, keys ...string) (int64, bool) {
	for _, key := range keys {
		for line := range bytes.Lines(stat) {
			if name, value, _ := bytes.Cut(line, []byte(" ")); string(name) == key {
				return number(value)
			}
		}
	}
	return 0, false
}

const statBytes = 4096

func (l limit) most() int64 {
	text := read(l.bound, make([]byte, statBytes))
	n, ok := number(text)
	if !ok {
		n, ok = counter(text, "hierarchical_memory_limit")
	}
	if !ok || n > math.MaxInt64/2 { // v2 says "max", and v1 gives the largest number
		return Unlimited
	}
	return n
}

// free returns what is left under the limit. The page cache is counted only if less than enough is left without it.
func (l limit) free(enough int64) int64 {
	most := l.most()
	if most == Unlimited {
		return Unlimited
	}
	used, _ := number(read(l.usage, make([]byte, 32)))
	if most-used < enough && l.stat >= 0 {
		used -= min(used, reclaimable(read(l.stat, make([]byte, statBytes))))
	}
	return max(most-used, 0)
}

// reclaimable returns the bytes that the kernel can free without a write: clean page cache, and cached directory
// entries. In v1 the keys that include the descendants start with "total_".
func reclaimable(stat []byte) int64 {
	of := func(keys ...string) int64 {
		n, _ := counter(stat, keys...)
		return n
	}
	cache := of("total_inactive_file", "inactive_file") + of("total_active_file", "active_file")
	return max(cache-of("total_dirty", "file_dirty")-of("total_writeback", "file_writeback"), 0) + of("slab_reclaimable")
}

func leastFree(list []limit, enough int64) int64 {
	least := int64(Unlimited)
	for _, l := range list {
		least = min(least, l.free(enough))
	}
	return least
}
