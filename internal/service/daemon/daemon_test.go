package daemon

import (
	"bufio"
	"io"
	"net"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/procwitness/procwitness/internal/service/recorder"
	"github.com/procwitness/procwitness/internal/service/server"
)

func TestAStuckLogReaderBlocksNoOne(t *testing.T) {
	reader, writer := io.Pipe()
	sink := newLogSink(writer, true)
	log := hclog.New(&hclog.LoggerOptions{Output: sink, DisableTime: true})
	for range 3 * maxLogBacklog {
		log.Error("failed", "because", "two\n<0>lines\x1b[2J")
	}
	go func() { sink.flush(); _ = writer.Close() }()
	lines, reported := 0, false
	for scanner := bufio.NewScanner(reader); scanner.Scan(); {
		if line := scanner.Text(); strings.HasPrefix(line, "<4>[WARN]  log lines were dropped") {
			reported = true
		} else if lines++; !strings.HasPrefix(line, "<3>[ERROR] failed") || strings.Contains(line, "\x1b") {
			t.Fatalf("%q", line)
		}
	}
	if dropped := int(sink.dropped.Load()); !reported || lines+dropped != 3*maxLogBacklog {
		t.Errorf("%d lines, %d dropped, reported: %v", lines, dropped, reported)
	}
}

func TestAStalledScanStarvesTheWatchdog(t *testing.T) {
	manager, err := net.ListenPacket("unixgram", filepath.Join(t.TempDir(), "n"))
	if err != nil {
		t.Fatal(err)
	}
	defer manager.Close()
	t.Setenv("NOTIFY_SOCKET", manager.LocalAddr().String())
	t.Setenv("WATCHDOG_USEC", "40000")
	d := &daemon{log: hclog.NewNullLogger(), recorder: &recorder.Recorder{}, scanDue: time.Now().Add(-2 * stallAfter)}
	go d.watchdogLoop(t.Context())
	fedWithin := func(limit time.Duration) bool {
		_ = manager.SetDeadline(time.Now().Add(limit))
		_, _, err := manager.ReadFrom(make([]byte, 100))
		return err == nil
	}
	if fedWithin(200*time.Millisecond) || d.health().Status != server.Stalled {
		t.Error("a stalled daemon looks well")
	}
	d.mu.Lock()
	d.scanDue = time.Now().Add(time.Hour)
	d.mu.Unlock()
	if !fedWithin(time.Minute) {
		t.Error("a daemon that has recovered is not fed")
	}
}
