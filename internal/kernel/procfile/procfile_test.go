package procfile

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/prometheus/procfs"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/observe"

	"github.com/procwitness/procwitness/internal/redact"
)

const statTail = " S 1 812 812 0 -1 4194560 97 0 0 0 0 0 0 0 20 0 3 0 5521 2535424 216 18446744073709551615 94000 95000 140700 0 0 0 0 0 0 1 0 0 17 1 0 0 0 0 0\n"

func TestStatKeepsAnyName(t *testing.T) {
	for _, name := range []string{"sleep", "a) Z 9\n(b", "half \xc3", "\x1b[2J", "", ")", "(("} {
		want := Stat{Name: name, State: 'S', PPID: 1, Group: 812, Foreground: -1, Flags: 4194560, Threads: 3, StartTicks: 5521, Image: [3]uint64{94000, 95000, 140700}, CPU: 1}
		if got, err := ParseStat([]byte("812 (" + name + ")" + statTail)); got != want || err != nil {
			t.Errorf("%q: got %+v, %v", name, got, err)
		}
	}
	for _, bad := range []string{"", "812 sleep S", "812 (sleep) S 1 2", "812 (sleep)" + strings.Replace(statTail, "5521", "soon", 1)} {
		if _, err := ParseStat([]byte(bad)); observe.OutcomeOf(err).Status != evidence.StatusIOError {
			t.Errorf("%q: %v", bad, err)
		}
	}
}

func TestParsersAgreeWithProcfs(t *testing.T) {
	self, err := procfs.Self()
	if err != nil {
		t.Fatal(err)
	}
	wantStat, err1 := self.Stat()
	wantStatus, err2 := self.NewStatus()
	wantCgroups, err3 := self.Cgroups()
	read := func(name string) []byte {
		data, _ := Root.Read("/proc/self/"+name, nil, StatusLimit)
		return data
	}
	stat, err4 := ParseStat(read("stat"))
	status, err5 := ParseStatus(read("status"))
	cgroups, err6 := ParseCgroups(read("cgroup"))
	if err := errors.Join(err1, err2, err3, err4, err5, err6); err != nil {
		t.Fatal(err)
	}
	if stat.Name != wantStat.Comm || stat.PPID != wantStat.PPID || stat.StartTicks != wantStat.Starttime {
		t.Errorf("stat is %+v, and procfs has %+v", stat, wantStat)
	}
	if status.Name != wantStatus.Name || status.TGID != wantStatus.TGID || uint64(status.UID) != wantStatus.UIDs[0] || len(status.NSPIDs) != len(wantStatus.NSpids) {
		t.Errorf("status is %+v, and procfs has %+v", status, wantStatus)
	}
	if !slices.EqualFunc(cgroups, wantCgroups, func(a observe.Membership, b procfs.Cgroup) bool { return a.Path == b.Path }) {
		t.Errorf("cgroups are %+v, and procfs has %+v", cgroups, wantCgroups)
	}
}

const statusText = "Name:\ta\\\\n\\nState:\\tZ\nState:\tD (disk sleep)\nTgid:\t8\nPPid:\t1\nTracerPid:\t4\nUid:\t1000\t0\t0\t0\nNSpid:\t9\t2\n" +
	"CoreDumping:\t1\nThreads:\t2\nvoluntary_ctxt_switches:\t30\nnonvoluntary_ctxt_switches:\t12\n"

func TestStatus(t *testing.T) {
	s, err := ParseStatus([]byte(statusText))
	if err != nil || s.Name != "a\\n\nState:\\tZ" || s.State != 'D' || s.TracerPID != 4 || s.UID != 1000 || s.Switches != 42 || !s.CoreDumping || !slices.Equal(s.NSPIDs, []int{9, 2}) {
		t.Errorf("%+v, %v", s, err)
	}
}

func TestUnitAndContainer(t *testing.T) {
	id := strings.Repeat("ab12", 16)
	for text, want := range map[string][2]string{
		"0::/system.slice/postgresql@15-main.service\n":                                    {"postgresql@15-main.service", ""},
		"0::/user.slice/user-1000.slice/user@1000.service/app.slice/a:b.service/sub\n":     {"a:b.service", ""},
		"0::/system.slice/docker-" + id + ".scope\n":                                       {"docker-" + id + ".scope", id},
		"0::/machine.slice/libpod-conmon-" + id + ".scope\n":                               {"libpod-conmon-" + id + ".scope", ""},
		"4:memory:/kubepods/burstable/pod1/" + id + "\n1:name=systemd:/x.service\n0::/\n":  {"x.service", id},
		"0::/system.slice/containerd.service/kubepods-p.slice:cri-containerd:" + id + "\n": {"containerd.service", id},
		"0::/lxc.payload.web/init.scope\n":                                                 {"init.scope", "web"},
		"0::/\n":                                                                           {"", ""},
	} {
		cgroups, err := ParseCgroups([]byte(text))
		if got := [2]string{cgroups.Unit(), cgroups.ContainerID()}; got != want || err != nil {
			t.Errorf("%q: got %q, %v", text, got, err)
		}
	}
}

func TestReadSaysWhenItCuts(t *testing.T) {
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, make([]byte, 10_000), 0o600); err != nil {
		t.Fatal(err)
	}
	if data, err := Root.Read(path, nil, 10_000); len(data) != 10_000 || err != nil {
		t.Errorf("at the limit: %d bytes, %v", len(data), err)
	}
	if data, err := Root.Read(path, nil, 9_999); len(data) != 9_999 || !errors.Is(err, ErrTooLong) {
		t.Errorf("past the limit: %d bytes, %v", len(data), err)
	}
}

func TestExitBetweenOpenAndReadIsNotFound(t *testing.T) {
	cmd := exec.Command("sleep", "600")
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	file, err := os.Open("/proc/" + strconv.Itoa(cmd.Process.Pid) + "/stat")
	_, _ = cmd.Process.Kill(), cmd.Wait()
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	if _, err := file.Read(make([]byte, 512)); observe.OutcomeOf(err).Status != evidence.StatusNotFound {
		t.Errorf("%v is %s", err, observe.OutcomeOf(err).Status)
	}
}

func FuzzStat(f *testing.F) {
	f.Add("a) Z 9\n(b", statTail)
	f.Add("=", statTail)
	f.Fuzz(func(t *testing.T, name, tail string) {
		if stat, err := ParseStat([]byte("1 (" + name + ")" + statTail)); err != nil || stat.Name != redact.Name(name) || stat.StartTicks != 5521 {
			t.Errorf("the name %q gives %+v, %v", name, stat, err)
		}
		if stat, err := ParseStat([]byte(tail)); err == nil && stat.State == 0 {
			t.Error("parsed without a state")
		}
	})
}

func FuzzStatus(f *testing.F) {
	f.Add([]byte(statusText))
	f.Fuzz(func(t *testing.T, data []byte) {
		if status, err := ParseStatus(data); err == nil && status.State == 0 {
			t.Error("parsed without a state")
		}
	})
}

func FuzzCgroups(f *testing.F) {
	f.Add([]byte("1:cpu,cpuacct:/a:b\n0::/system.slice/x.service\n"))
	f.Fuzz(func(t *testing.T, data []byte) {
		cgroups, _ := ParseCgroups(data)
		for _, derived := range []string{cgroups.Path(), cgroups.Unit(), cgroups.ContainerID()} {
			if !strings.Contains(string(data), derived) {
				t.Errorf("%q is made up", derived)
			}
		}
	})
}

func TestAVirtualCPUIsNoWorkerOfTheKernel(t *testing.T) {
	if !NoUserSide(flagIOWorker, "iou-wrk-812") || NoUserSide(flagIOWorker, "CPU 0/KVM") || NoUserSide(0, "iou-wrk-812") {
		t.Error("it takes both the flag and the name to be a worker of io_uring")
	}
}
