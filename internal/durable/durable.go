// Package durable makes changes to a directory survive a crash.
package durable

import "os"

// SyncDir writes a directory's entries to its disk. A file that was synced and renamed is safe only after that.
func SyncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	defer dir.Close()
	return dir.Sync()
}
