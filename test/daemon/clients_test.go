package daemon_test

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/procwitness/procwitness/client"
	"github.com/procwitness/procwitness/evidence"
	dl "github.com/procwitness/procwitness/test/daemonlab"
	"github.com/procwitness/procwitness/test/lab"
)

// sendRaw sends a request, which is a POST if it has a body, and reads nothing.
func sendRaw(t *testing.T, d *dl.Daemon, path, body string) *net.UnixConn {
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: d.Socket})
	dl.Must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	method := http.MethodGet
	if body != "" {
		method = http.MethodPost
	}
	_, err = fmt.Fprintf(conn, "%s %s HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n%s", method, path, len(body), body)
	dl.Must(t, err)
	return conn
}

// awaitHeader returns once an answer has begun, with a function that reads the rest.
func awaitHeader(t *testing.T, conn net.Conn) (rest func() []byte) {
	t.Helper()
	resp, err := http.ReadResponse(bufio.NewReader(conn), nil) //nolint:bodyclose // the connection is closed
	dl.Must(t, err)
	return func() []byte {
		t.Helper()
		body, err := io.ReadAll(resp.Body)
		if err != nil || resp.StatusCode != http.StatusOK {
			t.Fatalf("%s: %.300s: %v", resp.Status, body, err)
		}
		return body
	}
}

func TestAClientThatHalfClosesGetsItsAnswer(t *testing.T) {
	d, hang := dl.Start(t, dl.NoRules), lab.Start(t, "flock")
	follower := sendRaw(t, d, "/v1/bundles?wait=1m", "")
	dl.Must(t, follower.CloseWrite())
	asker := sendRaw(t, d, "/v1/collections", fmt.Sprintf(`{"pid": %d.0}`, hang.Target))
	dl.Must(t, asker.CloseWrite())
	b, err := evidence.Verify(awaitHeader(t, asker)(), evidence.VerifyOptions{})
	dl.Must(t, err)
	if listing := awaitHeader(t, follower)(); len(lab.Culprits(b)) != 1 || !strings.Contains(string(listing), b.ID()) {
		t.Errorf("%+v\n%s", b.Diagnosis, listing)
	}

	gone := sendRaw(t, d, "/v1/bundles?wait=5m&name=gone", "")
	dl.Must(t, gone.Close())
	d.AwaitLog("audit", "name=gone")
}

func TestSlowReadersHoldNoSlot(t *testing.T) {
	d := dl.Start(t, dl.NoRules+"[api]\nconcurrency = 1\nqueue = 0\n")
	many := lab.Start(t, "threads", "2000").Target
	readers := []func() []byte{awaitHeader(t, sendRaw(t, d, "/v1/collections", fmt.Sprintf(`{"pid": %d}`, many)))}
	large := d.List(client.Query{})[0]
	for range 8 {
		readers = append(readers, awaitHeader(t, sendRaw(t, d, "/v1/bundles/"+large.ID, "")))
	}
	d.Collect(lab.Start(t, "idle").Target)
	if strings.Contains(d.Log(), "path=/v1/bundles/") {
		t.Fatalf("a pull of %d bytes ended although its client read nothing", large.Bytes)
	}
	for _, rest := range readers {
		if got := len(rest()); int64(got) != large.Bytes {
			t.Errorf("%d of %d bytes", got, large.Bytes)
		}
	}
}

func peakMiB(t *testing.T, pid int) int {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	dl.Must(t, err)
	kib, err := strconv.Atoi(string(regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status)[1]))
	dl.Must(t, err)
	return kib >> 10
}

func TestLargeWebhooksShareOneBudgetOfMemory(t *testing.T) {
	d := dl.Start(t, dl.NoRules)
	var labels []string
	for i := range 70_000 {
		labels = append(labels, fmt.Sprintf(`"%d":"x"`, i))
	}
	resolved := oneAlert("resolved", "a", "2030-01-01T00:00:00Z", "")
	bodies := []string{
		webhookOf(strings.Repeat("{},", 340_000) + "{}"),
		webhookOf(strings.Repeat(resolved+",", 11_000) + resolved),
		webhook("firing", "a", "2030-01-01T00:00:00Z", strings.Join(labels, ",")),
	}
	var clients sync.WaitGroup
	for i := range 90 {
		clients.Go(func() {
			a, err := dl.Ask(d.HTTP, "http://localhost/v1/alertmanager", bodies[i%3])
			if want := []int{400, 200, 200}[i%3]; a.Status != want && a.Status != http.StatusServiceUnavailable {
				t.Errorf("%d %.200s: %v", a.Status, a.Body, err)
			}
		})
	}
	clients.Wait()
	if peak := peakMiB(t, d.PID()); peak > 256 {
		t.Errorf("the daemon grew to %d MiB", peak)
	}
}
