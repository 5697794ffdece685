package daemon

import (
	"fmt"
	"io"
	"os"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/procwitness/procwitness/internal/redact"
	"github.com/procwitness/procwitness/internal/text"
)

const (
	maxLogBacklog = 1024
	maxLogLine    = 4096
)

// logSink never blocks: journald stops reading when its disk is frozen, which is just when the
// daemon is needed. It also keeps each record on one line, so that no input can forge another.
type logSink struct {
	journal bool
	lines   chan string
	flushed chan struct{}
	dropped atomic.Uint64
}

func newLog(out *os.File) (hclog.Logger, *logSink) {
	sink := newLogSink(out, isJournal(out))
	return hclog.New(&hclog.LoggerOptions{
		Output: sink, DisableTime: sink.journal, TimeFn: func() time.Time { return time.Now().UTC() },
	}), sink
}

func newLogSink(out io.Writer, journal bool) *logSink {
	s := &logSink{journal: journal, lines: make(chan string, maxLogBacklog), flushed: make(chan struct{})}
	go func() {
		var reported uint64
		for line := range s.lines {
			if dropped := s.dropped.Load(); dropped > reported && len(s.lines) == 0 {
				fmt.Fprint(out, s.format(hclog.Warn, fmt.Sprintf("[WARN]  log lines were dropped: count=%d", dropped-reported)))
				reported = dropped
			}
			if line == "" {
				close(s.flushed)
				return
			}
			fmt.Fprint(out, line)
		}
	}()
	return s
}

// isJournal follows systemd.exec(5): the variable alone may have been inherited.
func isJournal(out *os.File) bool {
	var st syscall.Stat_t
	return syscall.Fstat(int(out.Fd()), &st) == nil && os.Getenv("JOURNAL_STREAM") == fmt.Sprintf("%d:%d", st.Dev, st.Ino)
}

func (s *logSink) Write(record []byte) (int, error) { return s.LevelWrite(hclog.Info, record) }

// LevelWrite implements hclog.LevelWriter.
func (s *logSink) LevelWrite(level hclog.Level, record []byte) (int, error) {
	select {
	case s.lines <- s.format(level, string(record)):
	default:
		s.dropped.Add(1)
	}
	return len(record), nil
}

func (s *logSink) format(level hclog.Level, record string) string {
	line := text.Clip(text.Printable(strings.ReplaceAll(redact.Message(strings.TrimSpace(record)), "\n  ", " ")), maxLogLine) + "\n"
	if !s.journal {
		return line
	}
	// The priorities of sd-daemon(3).
	switch level {
	case hclog.Error:
		return "<3>" + line
	case hclog.Warn:
		return "<4>" + line
	case hclog.Debug, hclog.Trace:
		return "<7>" + line
	default:
		return "<6>" + line
	}
}

// flush ends the log, and waits a moment for what is in it.
func (s *logSink) flush() {
	timeout := time.After(time.Second)
	select {
	case s.lines <- "":
	case <-timeout:
		return
	}
	select {
	case <-s.flushed:
	case <-timeout:
	}
}
