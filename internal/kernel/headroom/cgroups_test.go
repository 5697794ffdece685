package headroom

import (
	"os"
	"path/filepath"
	"testing"
)

func TestTheTightestLimitCounts(t *testing.T) {
	const noV1Limit = "9223372036854771712\n"
	for name, c := range map[string]struct {
		membership   string
		files        map[string]string
		memory, pids int64
	}{
		"no cgroups": {"0::/a\n", nil, Unlimited, Unlimited},
		"v2, in an ancestor": {"0::/pod/app\n", map[string]string{
			"pod/app/memory.max": "9000\n", "pod/app/memory.current": "1000\n", "pod/app/pids.max": "max\n", "pod/app/pids.current": "3\n",
			"pod/memory.max": "10000\n", "pod/memory.current": "7000\n", "pod/pids.max": "20\n", "pod/pids.current": "15\n",
		}, 3000, 5},
		"v2, full of page cache": {"0::/\n", map[string]string{
			"memory.max": "9000\n", "memory.current": "9000\n",
			"memory.stat": "anon 1000\nshmem 2000\nfile_dirty 500\nfile_writeback 100\ninactive_file 3000\nactive_file 1000\nslab_reclaimable 50\n",
		}, 3450, Unlimited},
		"v2, over its limit": {"0::/\n", map[string]string{"memory.max": "10\n", "memory.current": "20\n"}, 0, Unlimited},
		"v1, with swap": {"4:memory:/a\n8:pids:/a\n0::/\n", map[string]string{
			"memory/a/memory.limit_in_bytes": "9000\n", "memory/a/memory.usage_in_bytes": "5000\n",
			"memory/a/memory.memsw.limit_in_bytes": "9000\n", "memory/a/memory.memsw.usage_in_bytes": "8000\n",
			"memory/a/memory.stat":         "inactive_file 1\ntotal_inactive_file 200\n",
			"memory/memory.limit_in_bytes": noV1Limit, "pids/a/pids.max": "9\n", "pids/a/pids.current": "2\n",
		}, 1200, 7},
		"v1, in a container that sees only its own": {"4:memory:/docker/f00/sub\n", map[string]string{
			"memory/sub/memory.limit_in_bytes": "900\n", "memory/sub/memory.usage_in_bytes": "100\n", "memory/memory.limit_in_bytes": noV1Limit,
		}, 800, Unlimited},
		"v1, in an ancestor that is not mounted": {"4:memory:/pod/f00\n", map[string]string{
			"memory/memory.limit_in_bytes": noV1Limit, "memory/memory.usage_in_bytes": "100\n", "memory/memory.stat": "rss 1\nhierarchical_memory_limit 700\n",
		}, 600, Unlimited},
		"v2 beside v1": {"1:cpu:/\n0::/a\n", map[string]string{
			"unified/cgroup.procs": "", "unified/a/memory.max": "50\n", "unified/a/memory.current": "20\n",
		}, 30, Unlimited},
	} {
		t.Run(name, func(t *testing.T) {
			root := t.TempDir()
			for name, text := range c.files {
				path := filepath.Join(root, name)
				if os.MkdirAll(filepath.Dir(path), 0o700) != nil || os.WriteFile(path, []byte(text), 0o600) != nil {
					t.Fatal("cannot write ", path)
				}
			}
			found := findLimits(root, []byte(c.membership))
			if memory, pids := leastFree(found.memory, Unlimited), leastFree(found.pids, 0); memory != c.memory || pids != c.pids {
				t.Errorf("%d bytes and %d PIDs are free, want %d and %d", memory, pids, c.memory, c.pids)
			}
		})
	}
}

func FuzzCgroupFiles(f *testing.F) {
	f.Add("0::/../a\n4:memory:/b\n", "inactive_file 5\nfile_dirty 9\n")
	root := f.TempDir()
	f.Fuzz(func(t *testing.T, cgroup, stat string) {
		if dirs := lineage(root, cgroup); len(dirs) != 1 || dirs[0] != root {
			t.Errorf("%q leads to %q in an empty directory", cgroup, dirs)
		}
		if n, _ := counter([]byte(stat), "inactive_file"); n < 0 {
			t.Errorf("a counter is %d", n)
		}
	})
}
