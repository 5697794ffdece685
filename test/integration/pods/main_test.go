//go:build integration

// Package pods tests the product against real containerd and runc.
package pods

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
)

// cgroupVariable names the cgroup under which all pods lie, and says that this process is the node's first.
const cgroupVariable = "PROCWITNESS_TEST_NODE"

// TestMain runs the tests as PID 1 of a node with mounts and a network of its own. All that they start ends with it.
func TestMain(m *testing.M) {
	if os.Geteuid() != 0 {
		os.Exit(m.Run()) // they skip
	}
	if os.Getenv(cgroupVariable) != "" {
		for _, mount := range [][2]string{{"proc", "/proc"}, {"tmpfs", "/run"}, {"tmpfs", "/var/log"}} {
			if err := syscall.Mount(mount[0], mount[1], mount[0], 0, ""); err != nil {
				fmt.Fprintln(os.Stderr, "mounting", mount[1], err)
				os.Exit(1)
			}
		}
		os.Exit(m.Run())
	}
	cgroup := fmt.Sprint("procwitness-test-", os.Getpid())
	node := exec.Command("/proc/self/exe", os.Args[1:]...)
	node.Stdout, node.Stderr, node.Env = os.Stdout, os.Stderr, append(os.Environ(), cgroupVariable+"=/"+cgroup)
	node.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: syscall.CLONE_NEWPID | syscall.CLONE_NEWNET, Unshareflags: syscall.CLONE_NEWNS, Pdeathsig: syscall.SIGKILL,
	}
	err := node.Run()
	removeCgroups(cgroup)
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// cgroupDirs returns the directories of a cgroup in each hierarchy that has it.
func cgroupDirs(cgroup string) []string {
	v1, _ := filepath.Glob(filepath.Join("/sys/fs/cgroup/*", cgroup))
	v2, _ := filepath.Glob(filepath.Join("/sys/fs/cgroup", cgroup))
	return append(v1, v2...)
}

func removeCgroups(cgroup string) {
	var dirs []string
	for _, top := range cgroupDirs(cgroup) {
		_ = filepath.WalkDir(top, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.IsDir() {
				dirs = append(dirs, path)
			}
			return err
		})
	}
	for _, dir := range slices.Backward(dirs) {
		_ = os.Remove(dir)
	}
}
