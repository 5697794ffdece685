// Package kubelab runs the servers of Kubernetes for the tests of the chart.
package kubelab

import (
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	dl "github.com/procwitness/procwitness/test/daemonlab"
	"github.com/procwitness/procwitness/test/lab"
)

// patience is enough for an emulated processor on a busy host.
const patience = 6 * time.Minute

// Servers are programs that end with their test.
type Servers struct {
	// Dir holds their files, and the output of each as PROGRAM.log.
	Dir    string
	exited chan string // the name of one that has ended
}

// NewServers starts none yet.
func NewServers(t *testing.T) *Servers { return &Servers{t.TempDir(), make(chan string, 16)} }

// Write makes a file in Dir, and returns its path.
func (s *Servers) Write(t *testing.T, name, content string) string {
	path := filepath.Join(s.Dir, name)
	dl.Must(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

// Serve runs a program until the test ends. If the test fails, it logs the end of the program's output.
func (s *Servers) Serve(t *testing.T, program string, args ...string) {
	cmd := exec.Command(lab.NeedTool(t, program), args...)
	log, err := os.Create(filepath.Join(s.Dir, program+".log"))
	dl.Must(t, err)
	defer log.Close()
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = log, log, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	dl.Must(t, cmd.Start())
	ended := make(chan struct{})
	go func() {
		_ = cmd.Wait()
		s.exited <- program
		close(ended)
	}()
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		if <-ended; t.Failed() {
			output, _ := os.ReadFile(log.Name())
			t.Logf("%s:\n%s", program, output[max(0, len(output)-6000):])
		}
	})
}

// Await polls until ok reports true. It fails the test as soon as a server ends.
func (s *Servers) Await(t *testing.T, what string, ok func() bool) {
	t.Helper()
	began := time.Now()
	for !ok() {
		select {
		case program := <-s.exited:
			t.Fatalf("%s ended before %s", program, what)
		case <-time.After(min(50*time.Millisecond+time.Since(began)/4, 2*time.Second)):
		}
		if time.Since(began) > patience {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
	t.Logf("%s after %v", what, time.Since(began).Round(time.Second))
}
