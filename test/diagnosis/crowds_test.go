package diagnosis_test

import (
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"testing"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/test/lab"
)

func TestAParentDoesNotJoinTheCausesOfItsChildren(t *testing.T) {
	const locks = 4
	const script = `cd "$0"; for i in $(seq "$1"); do
  flock -F "$i" sleep 600 & held+=($!)
  while flock -n "$i" true; do sleep 0.01; done
  for _ in 1 2; do flock "$i" true & until grep -q -- "-> FLOCK .* $! " /proc/locks; do sleep 0.01; done; done
done
(read -r; kill "${held[@]}") <&0 &
echo "{\"target\": $$}"; wait`
	hang := lab.Hold(t, exec.Command("bash", "-c", script, t.TempDir(), strconv.Itoa(locks)))
	causes := causesOf(t, "collect", "--tree", strconv.Itoa(hang.Target), "--timeout", "60s", "--surface-timeout", "10s")
	if len(causes) != locks {
		t.Fatalf("%d locks gave %d causes: %+v", locks, len(causes), causes)
	}
	for _, cause := range causes {
		queued := slices.DeleteFunc(slices.Clone(cause.Waiters), func(p evidence.Party) bool { return p.Name != "flock" })
		if len(cause.Culprits) != 1 || len(queued) != 2 {
			t.Errorf("one holder keeps two waiting, not %+v", cause)
		}
	}
}

// Each of these waits leads to all the others. To compare every pair would take minutes, and the recheck would be too late.
func TestThousandsOfDistinctWaitsGetAVerdict(t *testing.T) {
	lab.NeedRoot(t, "to read the memory of another process")
	for sort, kind := range map[string]evidence.WaitKind{"locks": evidence.KindRuntimeLock, "sockets": evidence.KindSocket} {
		t.Run(sort, func(t *testing.T) {
			script := filepath.Join(lab.Root(), "testdata/runtimes/python/distinct.py")
			hang := lab.Hold(t, exec.Command("bash", "-c", `ulimit -n 8192; exec "$@"`, "-", lab.NeedTool(t, "/usr/bin/python3"), script, sort, "3000"))
			b := lab.Run(t, lab.Command(t, "collect", strconv.Itoa(hang.Target), "--json", "--timeout", "40s", "--surface-timeout", "10s")).Bundle(t)
			if recheck := lab.Surface(t, b, "identity.recheck"); recheck.Status != evidence.StatusOK || b.Diagnosis.Kind != kind {
				t.Errorf("the recheck is %s, and the verdict %s: %s", recheck.Status, b.Diagnosis.Kind, b.Diagnosis.Summary)
			}
		})
	}
}
