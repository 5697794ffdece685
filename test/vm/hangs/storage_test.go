//go:build vm

package hangs

import (
	"os"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/kernel/procfile"
	"github.com/procwitness/procwitness/test/lab"
)

// disk is a device-mapper device, which holds every request while it is suspended.
type disk struct{ name, node string }

func newDisk(t *testing.T, name string) disk {
	t.Helper()
	const megabytes = 128
	d := disk{name, "/dev/mapper/" + name}
	loop := sh(t, "modprobe dm-mod; truncate -s %dM /dev/shm/%[2]s; losetup -f --show /dev/shm/%[2]s; rm /dev/shm/%[2]s", megabytes, name)
	later(t, "losetup -d %s", loop)
	sh(t, "dmsetup create %s --verifyudev --table '0 %d linear %s 0'", name, megabytes<<11, loop)
	later(t, "dmsetup remove --retry --verifyudev %s", name)
	return d
}

// mount makes a filesystem on the disk, and returns where it is.
func (d disk) mount(t *testing.T) string {
	t.Helper()
	dir := t.TempDir()
	sh(t, "mkfs.ext4 -q -b 4096 -E lazy_itable_init=0,nodiscard %[1]s; mount %[1]s %[2]s", d.node, dir)
	later(t, "umount %s", dir)
	return dir
}

// stall suspends the disk, without freezing its filesystem, and starts a program.
func (d disk) stall(t *testing.T, argv ...string) int {
	t.Helper()
	sh(t, "dmsetup suspend --nolockfs %s", d.name)
	pid := start(t, argv...)
	later(t, "dmsetup resume --noudevsync %s", d.name)
	return pid
}

func TestSuspendedDevice(t *testing.T) {
	t.Run("direct read", func(t *testing.T) {
		d := newDisk(t, "raw")
		pid := d.stall(t, "dd", "if="+d.node, "of=/dev/null", "iflag=direct", "bs=4k")
		awaitFrame(t, pid, "blkdev_read_iter")
		expect(t, pid, verdict{kind: evidence.KindBlockIO, names: "device raw is suspended", userStack: true})
	})
	t.Run("file read", func(t *testing.T) {
		d := newDisk(t, "reads")
		file := d.mount(t) + "/data"
		sh(t, "dd if=/dev/zero of=%s bs=64k count=4 oflag=direct", file)
		pid := d.stall(t, "dd", "if="+file, "of=/dev/null", "iflag=noatime")
		awaitFrame(t, pid, "filemap_read", "generic_file_buffered_read")
		expect(t, pid, verdict{kind: evidence.KindBlockIO, names: file, userStack: true})
	})
	t.Run("fsync", func(t *testing.T) {
		d := newDisk(t, "syncs")
		file := d.mount(t) + "/data"
		sh(t, "echo data >%s", file)
		pid := d.stall(t, "sync", file)
		awaitFrame(t, pid, "ext4_sync_file")
		expect(t, pid, verdict{kind: evidence.KindBlockIO, names: file, userStack: true})
	})
	t.Run("write under a suspended device", func(t *testing.T) {
		d := newDisk(t, "lower")
		upper := disk{"upper", "/dev/mapper/upper"}
		sh(t, "dmsetup create upper --verifyudev --table '0 65536 linear %s 0'", d.node)
		later(t, "dmsetup remove --retry --verifyudev upper")
		pid := d.stall(t, "dd", "if=/dev/zero", "of="+upper.node, "oflag=direct", "bs=4k", "count=1", "status=none")
		awaitFrame(t, pid, "blkdev_write_iter")
		expect(t, pid, verdict{kind: evidence.KindBlockIO, names: "device lower is suspended"})
	})
}

func TestDirtyLimit(t *testing.T) {
	d := newDisk(t, "dirty")
	sh(t, "sync")
	lab.SetKernel(t, "/proc/sys/vm/dirty_ratio", "2")
	pid := d.stall(t, "dd", "if=/dev/zero", "of="+d.node, "bs=64k", "status=none")
	awaitFrame(t, pid, "balance_dirty_pages")
	lab.Eventually(t, "it writes no more", func() bool {
		before := read("/proc/%d/io", pid)
		time.Sleep(2 * time.Second)
		return read("/proc/%d/io", pid) == before
	})
	expect(t, pid, verdict{kind: evidence.KindWriteback, names: "device dirty is suspended"})
}

// mountNFS serves a few files on loopback, and returns where they are mounted.
func mountNFS(t *testing.T, options string) string {
	t.Helper()
	export, dir := t.TempDir(), t.TempDir()
	sh(t, "mount -t tmpfs export %[1]s; echo data | tee %[1]s/data >%[1]s/mapped; cp /bin/sleep %[1]s/sleep", export)
	later(t, "umount -l %s", export)
	sh(t, `modprobe -a nfsd nfsv4; mountpoint -q /proc/fs/nfsd || mount -t nfsd nfsd /proc/fs/nfsd
		mkdir -p /var/lib/nfs/v4recovery; touch /var/lib/nfs/etab /var/lib/nfs/rmtab
		exportfs -i -o rw,fsid=0,no_root_squash,no_subtree_check 127.0.0.1:%s`, export)
	start(t, "rpc.mountd", "--foreground", "-N", "2", "-N", "3")
	sh(t, "rpc.nfsd -N 3 -H 127.0.0.1 2; echo Y >/proc/fs/nfsd/v4_end_grace")
	later(t, "rpc.nfsd 0; exportfs -ua")
	sh(t, "mount -t nfs4 -o %s 127.0.0.1:/ %s", options, dir)
	later(t, "umount -l %s", dir)
	return dir
}

func TestStalledNFS(t *testing.T) {
	dir := mountNFS(t, "hard")
	gate := filepath.Join(t.TempDir(), "gate")
	sh(t, "mkfifo %s", gate)
	reader := start(t, "sh", "-c", "exec <"+dir+"/data; read x <"+gate+"; exec cat")
	awaitFrame(t, reader, "fifo_open")
	mapper := start(t, "python3", "-Sc", "import mmap, sys\nf = open(sys.argv[1], 'r+b')\nm = mmap.mmap(f.fileno(), 0)\nopen(sys.argv[2]).read()\nm[0]", dir+"/mapped", gate)
	awaitFrame(t, mapper, "fifo_open")
	sleeper := start(t, dir+"/sleep", "600")
	awaitFrame(t, sleeper, "nanosleep")

	// The server's packets are lost, as when its machine dies.
	sh(t, "ip link set lo down")
	opener := start(t, "cat", dir+"/other")
	counter := start(t, "stat", "--file-system", dir)
	later(t, "ip link set lo up")
	if err := os.WriteFile(gate, []byte("\n"), 0); err != nil {
		t.Fatal(err)
	}

	for _, c := range []struct {
		name, frame string
		pid         int
	}{{"open", "[nfs", opener}, {"read", "[nfs", reader}, {"statfs", "[nfs", counter}, {"page fault", "filemap_fault", mapper}} {
		t.Run(c.name, func(t *testing.T) {
			awaitFrame(t, c.pid, c.frame)
			expect(t, c.pid, verdict{kind: evidence.KindNFS, names: "127.0.0.1", userStack: true})
		})
	}
	t.Run("executable on the mount", func(t *testing.T) {
		for _, engine := range engines {
			bundle := lab.EmulatedBundle(t, "collect", strconv.Itoa(sleeper), "--engine", engine, "--surface-timeout", stallTimeout)
			if len(bundle.Threads) != 1 || bundle.Threads[0].KernelStack == nil || len(bundle.Diagnosis.Culprits) != 0 {
				t.Errorf("%s: threads %+v, diagnosis %+v", engine, bundle.Threads, bundle.Diagnosis)
			}
		}
	})
}

// A caller wakes for each retransmission, which with these options is several times a second.
func TestNFSRetriesAreNoProgress(t *testing.T) {
	dir := mountNFS(t, "hard,timeo=3,retrans=0")
	busy := start(t, "python3", "-Sc", "import os, sys\nwhile True: os.statvfs(sys.argv[1])", dir)
	awaitFrame(t, busy, "[nfs")
	t.Run("while the server answers", func(t *testing.T) {
		for range 3 {
			for _, engine := range engines {
				if b := collectWith(t, engine, busy); b.Diagnosis.Kind != evidence.KindRunning {
					t.Errorf("%s: %s", engine, b.Diagnosis.Summary)
				}
			}
		}
	})

	sh(t, "ip link set lo down")
	later(t, "ip link set lo up")
	awaitFrame(t, busy, "[nfs")
	before := switches(t, busy)
	expect(t, busy, verdict{kind: evidence.KindNFS, names: "127.0.0.1"})
	if after := switches(t, busy); after < before+2 {
		t.Errorf("the caller was to wake meanwhile, and its switches went from %d to %d", before, after)
	}
}

func switches(t *testing.T, pid int) uint64 {
	t.Helper()
	status, err := procfile.ParseStatus([]byte(read("/proc/%d/status", pid)))
	if err != nil {
		t.Fatal(err)
	}
	return status.Switches
}
