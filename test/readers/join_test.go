package readers

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/test/lab"
)

func TestJoins(t *testing.T) {
	commands := []string{"gcc -pthread", "gcc -pthread -static -s", "musl-gcc", "musl-gcc -static -s"}
	if dir := os.Getenv("PROCWITNESS_TEST_GLIBC"); dir != "" { // another release's libc.so.6 and loader
		loader := must(filepath.Glob(dir + "/ld-linux-*"))[0]
		commands = append(commands, "gcc -pthread -Wl,--dynamic-linker="+loader+",-rpath,"+dir)
	}
	for _, command := range commands {
		t.Run(command, func(t *testing.T) {
			args, program := strings.Fields(command), filepath.Join(t.TempDir(), "main")
			args = append(args, "-O2", "-o", program, filepath.Join(lab.Root(), "testdata", "readers", "join.c"))
			if out, err := exec.Command(lab.NeedTool(t, args[0]), args[1:]...).CombinedOutput(); err != nil {
				t.Fatalf("%v\n%s", err, out)
			}
			pid := start(t, "", "exec", program)
			lab.Eventually(t, "three threads wait on a futex", func() bool {
				waiting := 0
				for _, call := range must(filepath.Glob(fmt.Sprintf("/proc/%d/task/*/syscall", pid))) {
					if strings.HasPrefix(string(must(os.ReadFile(call))), fmt.Sprint(unix.SYS_FUTEX, " ")) {
						waiting++
					}
				}
				return waiting == 3
			})
			r := newRig(t)
			target := r.pin(pid)
			tids, peeks := map[string]int{}, map[string]observe.Peek{}
			r.read(target, observe.Need{Surface: observe.Maps})
			for _, thread := range target.Threads {
				tids[thread.Name], peeks[thread.Name] = thread.TID, observe.Peek{Shape: observe.ShapeJoin, Addr: thread.Call.Args[0]}
				r.read(target, observe.Need{Surface: observe.WaitMemory, Peeks: []observe.Peek{peeks[thread.Name]}})
			}
			for waiter, want := range map[string]int{"main": tids["joined"], "joiner": pid, "joined": 0} {
				if got := target.Peeks[peeks[waiter]]; got.Known != (want != 0) || got.Owner != want {
					t.Errorf("%s joins %+v, want %d", waiter, got, want)
				}
			}
		})
	}
}
