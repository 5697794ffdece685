//go:build linux

package stacks

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/test/lab"
	"github.com/procwitness/procwitness/test/stacks/target"
)

// plugin is a process with one thread inside a library, and its main thread outside.
type plugin struct {
	t        *testing.T
	path     string
	pid, tid int
	image    []byte
	elf      *elf.File
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func startPlugin(t *testing.T) *plugin {
	p := &plugin{t: t, path: target.Build(t, "plugin")}
	var err error
	p.image, err = os.ReadFile(p.path)
	check(t, err)
	p.elf, err = elf.NewFile(bytes.NewReader(p.image))
	check(t, err)
	p.pid = target.Start(t, target.Build(t, "plugin-host"), p.path)
	p.tid = target.Blocked(p.pid)
	return p
}

func (p *plugin) write(off uint64, data []byte) {
	f, err := os.OpenFile(p.path, os.O_WRONLY, 0)
	check(p.t, err)
	defer f.Close()
	_, err = f.WriteAt(data, int64(off))
	check(p.t, err)
}

func (p *plugin) scribble(section string) {
	s := p.elf.Section(section)
	p.write(s.Offset, bytes.Repeat([]byte{0xf7}, int(s.Size)))
}

// inflate makes the file a sparse terabyte, and has every section and segment claim half of that.
func (p *plugin) inflate() {
	le := binary.LittleEndian
	half := le.AppendUint64(nil, 1<<39)
	for i := range p.elf.Sections {
		p.write(le.Uint64(p.image[40:])+uint64(i)*64+32, half)
	}
	for i, segment := range p.elf.Progs {
		if segment.Type != elf.PT_LOAD {
			p.write(le.Uint64(p.image[32:])+uint64(i)*56+32, half)
		}
	}
	check(p.t, os.Truncate(p.path, 1<<40))
}

// expect checks the thread in the library, and that the other has lost nothing.
func (p *plugin) expect(c collected, end evidence.StackEnd, status evidence.Status, reason string) {
	p.t.Helper()
	target.Expect(p.t, c.stacks()[p.tid], end, "read", "wait_here")
	c.expectStatus(p.t, p.tid, status, reason)
	target.Expect(p.t, c.stacks()[p.pid], evidence.EndComplete, "main")
	c.expectStatus(p.t, p.pid, evidence.StatusOK, "")
}

func TestDamagedLibraryCostsOneStack(t *testing.T) {
	const unreadable, corrupt = evidence.EndModuleUnreadable, evidence.EndCorruptUnwindInfo
	for name, c := range map[string]struct {
		end    evidence.StackEnd
		damage func(p *plugin)
	}{
		"emptied":          {unreadable, func(p *plugin) { check(p.t, os.Truncate(p.path, 0)) }},
		"cut in a header":  {unreadable, func(p *plugin) { check(p.t, os.Truncate(p.path, 100)) }},
		"cut in the table": {corrupt, func(p *plugin) { check(p.t, os.Truncate(p.path, int64(p.elf.Section(".eh_frame").Offset+8))) }},
		"header":           {unreadable, func(p *plugin) { p.write(32, bytes.Repeat([]byte{0xff}, 32)) }},
		"index":            {corrupt, func(p *plugin) { p.scribble(".eh_frame_hdr") }},
		"table":            {corrupt, func(p *plugin) { p.scribble(".eh_frame") }},
		"huge, with a huge record": {corrupt, func(p *plugin) {
			p.inflate()
			p.write(p.elf.Section(".eh_frame").Offset, binary.LittleEndian.AppendUint64([]byte{0xff, 0xff, 0xff, 0xff}, 1<<38))
		}},
	} {
		t.Run(name, func(t *testing.T) {
			p := startPlugin(t)
			c.damage(p)
			got := collect(t, p.pid, nil)
			p.expect(got, c.end, evidence.StatusIOError, "corrupt_elf")
			target.Expect(t, got.stacks()[p.tid], c.end, p.path)
		})
	}
}

// Unwinding needs neither sections nor symbols, so their damage costs names at most.
func TestDamagedSymbolsCostNoFrame(t *testing.T) {
	for name, damage := range map[string]func(p *plugin){
		"huge":    (*plugin).inflate,
		"symbols": func(p *plugin) { p.scribble(".symtab") },
		"strings": func(p *plugin) { p.scribble(".strtab") },
	} {
		t.Run(name, func(t *testing.T) {
			p := startPlugin(t)
			before := collect(t, p.pid, nil).stacks()[p.tid]
			target.Expect(t, before, evidence.EndComplete, "plugin_private", "plugin_run")
			damage(p)
			after := collect(t, p.pid, nil)
			p.expect(after, evidence.EndComplete, evidence.StatusOK, "")
			if !slices.Equal(target.Addresses(after.stacks()[p.tid]), target.Addresses(before)) {
				t.Errorf("before:%s\nafter:%s", target.Format(before), target.Format(after.stacks()[p.tid]))
			}
		})
	}
}

func TestLibraryReplacedByFIFO(t *testing.T) {
	p := startPlugin(t)
	check(t, os.Remove(p.path))
	check(t, syscall.Mkfifo(p.path, 0o644))
	check(t, syscall.Mkfifo(p.path+" (deleted)", 0o644))

	// The mapping still leads to the old file.
	c := collect(t, p.pid, nil)
	p.expect(c, evidence.EndComplete, evidence.StatusOK, "")
	target.Expect(t, c.stacks()[p.tid], evidence.EndComplete, "plugin_private")

	// Without the capabilities that map_files asks for, only the name is left.
	c = collect(t, p.pid, []string{lab.NeedTool(t, "setpriv"), "--bounding-set=-all,+sys_ptrace", "--inh-caps=-all"})
	p.expect(c, evidence.EndModuleUnreadable, evidence.StatusPermissionDenied, "not_permitted")
}

func TestDamagedStack(t *testing.T) {
	program := target.Build(t, "c")
	for kind, c := range map[string]struct {
		end    evidence.StackEnd
		status evidence.Status
	}{
		"loop":    {evidence.EndLoop, evidence.StatusIOError},
		"smashed": {evidence.EndUnmappedAddress, evidence.StatusIOError},
		"deep":    {evidence.EndDepthLimit, evidence.StatusTruncated},
	} {
		t.Run(kind, func(t *testing.T) {
			pid := target.Start(t, program, kind)
			got := collect(t, pid, nil)
			target.Expect(t, got.stacks()[pid], c.end, "wait_here")
			got.expectStatus(t, pid, c.status, string(c.end))
		})
	}
}

func TestATokenInThePathOfADamagedLibraryIsInNoOutput(t *testing.T) {
	const token = "ghp_Zq7Lm2Xv9Rt4Kb8Nw3Yc6Hd1Fg5Js0PaUeIo"
	image, err := os.ReadFile(target.Build(t, "plugin"))
	check(t, err)
	path := filepath.Join(t.TempDir(), token, "plugin.so")
	check(t, errors.Join(os.Mkdir(filepath.Dir(path), 0o700), os.WriteFile(path, image, 0o700)))
	pid := target.Start(t, target.Build(t, "plugin-host"), path)
	target.Blocked(pid)
	check(t, os.Truncate(path, 100))
	out := lab.Run(t, lab.Command(t, "collect", strconv.Itoa(pid), "--json")).Stdout
	if strings.Contains(out, token) || !strings.Contains(out, "corrupt_elf") {
		t.Errorf("the bundle has the token, or lacks the damage:\n%s", out)
	}
}
