package recorder

import (
	"fmt"
	"time"

	"github.com/procwitness/procwitness/internal/service/store"
)

// maxStoreWait is for a large selection on a disk that answers, but slowly.
const maxStoreWait = 5 * time.Second

// Writes are those of one job.
type Writes []*store.Write

// Result never waits. The writes have ended once all have ended well, or one has failed.
func (ws Writes) Result() (ended bool, err error) {
	for _, w := range ws {
		if ended, err = w.Result(); !ended || err != nil {
			return ended, err
		}
	}
	return true, nil
}

// wait stops at the first failure, which settles the answer: each further wait could cost a deadline.
func (ws Writes) wait() error {
	began := time.Now()
	for i, w := range ws {
		if time.Since(began) > maxStoreWait {
			return fmt.Errorf("the disk is slow, and %d bundles are still being written", len(ws)-i)
		}
		if err := w.Wait(); err != nil {
			return err
		}
	}
	return nil
}
