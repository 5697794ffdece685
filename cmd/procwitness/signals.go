package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"
)

// untilInterrupt ends at the first SIGINT or SIGTERM, which asks for an orderly end. A second one ends
// the program at once.
func untilInterrupt() context.Context {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)
	return ctx
}

// untilHangup also ends when the terminal hangs up, except under nohup. SIGHUP stays caught, because
// one hangup sends it twice: from the shell, and from the kernel.
func untilHangup(ctx context.Context) context.Context {
	if !signal.Ignored(syscall.SIGHUP) {
		ctx, _ = signal.NotifyContext(ctx, syscall.SIGHUP)
	}
	return ctx
}
