// Crowd has 80,000 goroutines wait for a mutex that is never unlocked. It ends when its input closes.
package main

import (
	"fmt"
	"os"
	"sync"
)

func main() {
	var (
		held    sync.Mutex
		started sync.WaitGroup
	)
	held.Lock()
	for range 80_000 {
		started.Add(1)
		go func() {
			started.Done()
			held.Lock()
		}()
	}
	started.Wait()
	fmt.Printf("{\"target\": %d}\n", os.Getpid())
	_, _ = os.Stdin.Read(make([]byte, 1))
}
