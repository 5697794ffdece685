//go:build bench

package bench

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/describe"
	"github.com/procwitness/procwitness/test/lab"
)

const watchFor = 10 * time.Second

// coreShare runs a command, and returns the percent of a core that it and its children used over watchFor.
func coreShare(b *testing.B, cmd *exec.Cmd) (float64, lab.Result) {
	result := lab.Run(b, cmd)
	return 100 * (cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()).Seconds() / watchFor.Seconds(), result
}

func watchShare(b *testing.B, pid int) (rate int) {
	percent, result := coreShare(b, lab.Command(b, "watch", strconv.Itoa(pid), "--json", "--for", watchFor.String()))
	facts, _ := evidence.FactsOf[evidence.WatchFacts](result.Bundle(b), evidence.WatchSurface)
	if facts.StallCount == 0 {
		b.Error("the watch found none of the planted stalls")
	}
	b.ReportMetric(percent, "%core")
	b.ReportMetric(float64(describe.SampleRate(&facts)), "samples/s")
	b.ReportMetric(float64(facts.Looks)/watchFor.Seconds(), "looks/s")
	return describe.SampleRate(&facts)
}

func BenchmarkWatch200Threads(b *testing.B) {
	lab.NeedRoot(b, "to read the memory of another process")
	pid, _ := lab.Planted(b, "c", "194")
	watchShare(b, pid)
}

func BenchmarkWatchBesidePySpy(b *testing.B) {
	lab.NeedRoot(b, "to read the memory of another process")
	b.Setenv("PATH", os.Getenv("PATH")+":"+filepath.Join(lab.Root(), ".cache/runtimes/oracles/bin"))
	pySpy := lab.NeedTool(b, "py-spy")
	for _, threads := range []int{6, 32, 200} {
		b.Run(fmt.Sprint(threads, "_threads"), func(b *testing.B) {
			pid, _ := lab.Planted(b, "python", strconv.Itoa(threads-6))
			rate := watchShare(b, pid)
			percent, result := coreShare(b, exec.Command(pySpy, "record", "--idle", "--nonblocking", "--rate", strconv.Itoa(rate), "--format", "raw",
				"--duration", fmt.Sprint(watchFor.Seconds()), "--output", filepath.Join(b.TempDir(), "out"), "--pid", strconv.Itoa(pid)))
			if result.Code != 0 {
				b.Fatal(result.Stderr)
			}
			b.ReportMetric(percent, "py-spy-%core")
		})
	}
}

// throughputCost runs a load with and without a watch by turns, and reports the median of what each pair lost. On a noisy
// machine the CPU time of the watch says more.
func throughputCost(b *testing.B, pid int, figure string, argv ...string) {
	const pairs = 7
	load := func() float64 {
		result := lab.Run(b, exec.Command(argv[0], argv[1:]...))
		match := regexp.MustCompile(figure).FindStringSubmatch(result.Stdout)
		if match == nil {
			b.Fatal(result.Stdout, result.Stderr)
		}
		rate, _ := strconv.ParseFloat(match[1], 64)
		return rate
	}
	var used, took time.Duration
	watched := func() float64 {
		watch := lab.Command(b, "watch", strconv.Itoa(pid), "--for", "1h")
		if err := watch.Start(); err != nil {
			b.Fatal(err)
		}
		began := time.Now()
		defer func() {
			_, _ = watch.Process.Signal(os.Interrupt), watch.Wait()
			used, took = used+watch.ProcessState.UserTime()+watch.ProcessState.SystemTime(), took+time.Since(began)
		}()
		return load()
	}
	var lost []float64
	for i := range pairs {
		var with, without float64
		if i%2 == 0 {
			without, with = load(), watched()
		} else {
			with, without = watched(), load()
		}
		lost = append(lost, 100*(1-with/without))
	}
	slices.Sort(lost)
	b.Logf("percent lost in each pair: %.1f", lost)
	b.ReportMetric(lost[pairs/2], "%lost")
	b.ReportMetric(100*used.Seconds()/took.Seconds(), "%core")
}

// serve runs a server until the benchmark ends, and waits for it to listen.
func serve(b *testing.B, cmd *exec.Cmd, port string) int {
	if err := cmd.Start(); err != nil {
		b.Fatal(err)
	}
	b.Cleanup(func() { _, _ = cmd.Process.Signal(os.Interrupt), cmd.Wait() })
	lab.Eventually(b, "the server listens", func() bool {
		c, err := net.Dial("tcp", "127.0.0.1:"+port)
		return err == nil && c.Close() == nil
	})
	return cmd.Process.Pid
}

func freePort(b *testing.B) string {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		b.Fatal(err)
	}
	defer l.Close()
	return strconv.Itoa(l.Addr().(*net.TCPAddr).Port)
}

func BenchmarkWatchNginx(b *testing.B) {
	lab.NeedRoot(b, "to read the memory of another process")
	dir, port := lab.PublicDir(b), freePort(b)
	config := "daemon off; pid pid; error_log stderr; events {} http { access_log off; server { listen 127.0.0.1:" + port + "; return 200 ok; } }"
	if err := os.WriteFile(filepath.Join(dir, "nginx.conf"), []byte(config), 0o600); err != nil {
		b.Fatal(err)
	}
	pid := serve(b, exec.Command(lab.NeedTool(b, "nginx"), "-p", dir, "-c", "nginx.conf"), port)
	throughputCost(b, pid, `Requests/sec:\s+([0-9.]+)`, lab.NeedTool(b, "wrk"), "-t1", "-c32", "-d5s", "http://127.0.0.1:"+port+"/")
}

func BenchmarkWatchPostgres(b *testing.B) {
	lab.NeedRoot(b, "to read the memory of another process")
	found, _ := filepath.Glob("/usr/lib/postgresql/*/bin/pgbench")
	owner, err := user.Lookup("nobody")
	if len(found) == 0 || err != nil {
		lab.Skip(b, "PostgreSQL is not installed")
	}
	uid, _ := strconv.Atoi(owner.Uid)
	bin, dir, port := filepath.Dir(found[0]), lab.PublicDir(b), freePort(b)
	if err := os.Chown(dir, uid, uid); err != nil {
		b.Fatal(err)
	}
	tool := func(name string, args ...string) *exec.Cmd {
		cmd := exec.Command(filepath.Join(bin, name), args...)
		cmd.Dir, cmd.SysProcAttr = dir, &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uint32(uid), Gid: uint32(uid)}}
		return cmd
	}
	if result := lab.Run(b, tool("initdb", "--no-sync", "-A", "trust", "-U", "bench", "data")); result.Code != 0 {
		b.Fatal(result.Stderr)
	}
	pid := serve(b, tool("postgres", "-D", "data", "-p", port, "-k", dir, "-h", "127.0.0.1"), port)
	server := []string{"-h", "127.0.0.1", "-p", port, "-U", "bench", "postgres"}
	lab.Eventually(b, "the tables are made", func() bool { return lab.Run(b, tool("pgbench", append([]string{"-i"}, server...)...)).Code == 0 })
	throughputCost(b, pid, `tps = ([0-9.]+)`, append([]string{found[0], "-n", "-S", "-c", "4", "-T", "5"}, server...)...)
}
