// Command gobusy keeps Go's runtime changing stacks until standard input closes: it allocates,
// reads the clock, grows stacks and takes profiling signals.
package main

import (
	"io"
	"os"
	"runtime/pprof"
	"time"
)

var kept [64][]byte

//go:noinline
func descend(n int) {
	if n > 0 {
		descend(n - 1)
	}
}

func main() {
	_ = pprof.StartCPUProfile(io.Discard)
	go func() {
		for i := 0; ; i++ {
			kept[i%len(kept)] = make([]byte, 40000+time.Now().Nanosecond()%8)
			go descend(200)
		}
	}()
	_, _ = io.Copy(io.Discard, os.Stdin)
}
