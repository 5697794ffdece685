//go:build bench

package bench

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/test/lab"
)

func BenchmarkPythonThreads(b *testing.B) {
	const threads = 200
	lab.NeedRoot(b, "to read the memory of another process")
	// `make test-runtimes` installs py-spy there.
	b.Setenv("PATH", os.Getenv("PATH")+":"+filepath.Join(lab.Root(), ".cache/runtimes/oracles/bin"))
	script := filepath.Join(lab.Root(), "testdata/runtimes/python/crowd.py")
	pid := strconv.Itoa(lab.Hold(b, exec.Command(lab.NeedTool(b, "/usr/bin/python3"), script, strconv.Itoa(threads))).Target)
	ours := procwitness(b, func(bundle *evidence.Bundle) error {
		whole := 0
		if facts := bundle.Runtime(bundle.Subject.PID); facts != nil {
			for _, task := range facts.Tasks {
				if strings.HasPrefix(facts.Place(task), "descend ") {
					whole++
				}
			}
		}
		if whole != threads {
			return fmt.Errorf("%d of %d threads have their frames", whole, threads)
		}
		return nil
	}, "collect", pid)
	compare(b, 21, ours, peer(b, "work (", threads, "py-spy", "dump", "--nonblocking", "--pid", pid))
}
