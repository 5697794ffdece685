package diagnosis_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/test/lab"
)

// In these scenes the target's first socket is descriptor 3.
func collectConnection(t *testing.T, pid, fd int, flags ...string) lab.Result {
	t.Helper()
	args := []string{"collect", "--json", "--connection", fmt.Sprintf("%d:%d", pid, fd)}
	return lab.Run(t, lab.Command(t, append(args, flags...)...))
}

func TestConnections(t *testing.T) {
	const quiet = `R=target py 'c = dial(); signal.pause()'`
	for _, c := range []struct {
		scene
		host string
	}{
		{scene{name: "idle", script: silentServer + quiet, kind: evidence.KindIdle, says: "nothing queued"}, "127.0.0.1"},
		{scene{name: "never accepted", script: `py 's = listen(); signal.pause()' & ` + quiet, kind: evidence.KindSocket, says: "not accepted"}, "127.0.0.1"},
		{scene{name: "unread", script: `py 'c = listen().accept()[0]; c.send(b"hello"); signal.pause()' & ` + quiet, kind: evidence.KindRunning, says: "5 received and not yet read"}, "127.0.0.1"},
		{scene{name: "closed by its peer", script: `py 'listen().accept()[0].close()' & ` + quiet, kind: evidence.KindIdle, says: "closed by its peer"}, "127.0.0.1"},
		{scene{name: "IPv6 with a zero window", ready: "set", kind: evidence.KindSocket, says: "zero window",
			script: `py 's = listen("::1"); c = s.accept(); signal.pause()' & R=target py '` + fill("::1") + `signal.pause()'`}, "[::1]"},
		{scene{name: "a receiver that does not read", ready: "set", kind: evidence.KindSocket, says: "is not reading",
			script: `R=target py 's = listen(); c = s.accept()[0]; os.dup2(c.fileno(), 3); signal.pause()' & py '` + fill("127.0.0.1") + `signal.pause()'`}, "127.0.0.1"},
		{scene{name: "in another namespace", root: true, kind: evidence.KindIdle,
			script: `across "py 's = listen(\"192.0.2.1\"); c = s.accept(); signal.pause()'" "R=target py 'c = dial(\"192.0.2.1\"); signal.pause()'"`}, "192.0.2.1"},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			st := c.start(t, nil)
			pid := st.one(t, "target")
			result := collectConnection(t, pid, 3)
			b := result.Bundle(t)
			t.Log(b.Diagnosis.Summary)
			port, _ := os.ReadFile(filepath.Join(st.dir, "port"))
			s, server := b.Subject, c.host+":"+string(port)
			if s.Kind != evidence.SubjectNetworkStream || s.Protocol != "tcp" || s.Destination != server && s.Source != server || result.Code != 0 {
				t.Errorf("got exit %d and the subject %+v, want a stream with %s", result.Code, s, server)
			}
			if d := b.Diagnosis; d.Kind != c.kind || !strings.Contains(d.Summary, c.says) {
				t.Errorf("got kind %s, want %s and %q", d.Kind, c.kind, c.says)
			}
			if again := collectConnection(t, pid, 3).Bundle(t).Subject; again.FlowID != s.FlowID || s.FlowID == "" {
				t.Errorf("one connection has the flow IDs %q and %q", s.FlowID, again.FlowID)
			}
		})
	}
}

func TestWhatIsNoConnectionIsRefused(t *testing.T) {
	st := scene{script: `R=target py 'keep = listen(), socket.socket(), socket.socket(type=socket.SOCK_DGRAM), socket.socketpair(); signal.pause()'`}.start(t, nil)
	pid := st.one(t, "target")
	refused := func(result lab.Result, code int, says string) {
		t.Helper()
		if result.Code != code || result.Stdout != "" || !strings.Contains(result.Stderr, says) {
			t.Errorf("got %+v, want exit %d and %q", result, code, says)
		}
	}
	for fd, says := range map[int]string{0: "is /dev/null, not a socket", 3: "listens on 127.0.0.1:", 4: "not connected", 5: "not connected", 6: "is a unix socket", 99: "is not open"} {
		refused(collectConnection(t, pid, fd), 1, says)
	}
	refused(collectConnection(t, pid, 3, "--expect-start-ticks", "1"), 1, "another process")
	refused(collectConnection(t, 1<<22+1, 3), 1, "4194305")
	for _, text := range []string{"7", "7:", ":7", "0:1", "7:-1", "7:1:2", "a:b"} {
		refused(lab.Run(t, lab.Command(t, "collect", "--connection", text)), 2, "PID:FD")
	}
}
