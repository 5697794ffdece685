package main

import (
	"errors"
	"fmt"
	"os"
	"syscall"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/internal/report"
)

// bundleWriter sends each bundle where the flags say.
type bundleWriter struct {
	file      *output
	printJSON bool
	progress  *progress
	written   int
	code      int
}

func (w *bundleWriter) write(b *evidence.Bundle, data []byte) error {
	w.code = max(w.code, exitCodeOf(b))
	if w.file != nil {
		if _, err := w.file.Write(data); err != nil {
			return err
		}
	}
	// A reader that has seen enough, as head has, is no reason to lose the file or to complain.
	switch err := w.print(b, data); {
	case !errors.Is(err, syscall.EPIPE):
		return err
	case w.file == nil:
		return &exitError{code: exitFailed}
	}
	return nil
}

func (w *bundleWriter) print(b *evidence.Bundle, data []byte) error {
	defer w.progress.pause()()
	if w.written++; w.printJSON {
		_, err := os.Stdout.Write(data)
		return err
	}
	if w.written > 1 {
		fmt.Fprintln(os.Stdout)
	}
	return report.Text(os.Stdout, b, report.Options{Color: useColor(os.Stdout)})
}

func exitCodeOf(b *evidence.Bundle) int {
	for _, s := range b.Surfaces {
		if s.ID == observe.Recheck && s.Status == evidence.StatusIdentityRace {
			return exitIdentity
		}
	}
	completeness := b.Completeness
	if b.Seal == nil {
		completeness = evidence.BuiltinContract().Completeness(b)
	}
	if completeness == evidence.Partial {
		return exitPartial
	}
	return exitOK
}
