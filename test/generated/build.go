package generated

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
)

var compilers = []struct {
	language language
	file     string
	source   func([]*process) string
	argv     []string
}{
	{langC, "programs.c", sourceC, []string{"cc", "-O0", "-g", "-fomit-frame-pointer", "-pthread", "-o"}},
	{langGo, "programs.go", sourceGo, []string{"go", "build", "-trimpath", "-o"}},
}

// Build puts the programs of the plans in their places. All of one compiled language are links to one binary.
func Build(plans []*Plan) error {
	byLanguage := map[language][]*process{}
	for _, p := range plans {
		for _, sub := range subfolders {
			if err := os.MkdirAll(filepath.Join(p.dir(), sub), 0o755); err != nil {
				return err
			}
		}
		for _, proc := range p.processes {
			byLanguage[proc.language] = append(byLanguage[proc.language], proc)
			if err := os.Mkdir(filepath.Dir(proc.path), 0o755); err != nil {
				return err
			}
		}
	}
	for _, proc := range append(byLanguage[langPython], byLanguage[langShell]...) {
		if err := writeScript(proc); err != nil {
			return err
		}
	}
	dir := filepath.Join(Folders[0], "source-"+strconv.Itoa(plans[0].Seed))
	if err := os.Mkdir(dir, 0o755); err != nil {
		return err
	}
	for _, c := range compilers {
		processes, binary := byLanguage[c.language], filepath.Join(dir, string(c.language))
		if len(processes) == 0 {
			continue
		}
		if err := os.WriteFile(filepath.Join(dir, c.file), []byte(c.source(processes)), 0o644); err != nil {
			return err
		}
		cmd := exec.Command(c.argv[0], append(c.argv[1:], binary, c.file)...)
		cmd.Dir, cmd.Env = dir, append(os.Environ(), "CGO_ENABLED=0")
		if out, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("compiling %s: %w\n%s", c.file, err, out)
		}
		for _, proc := range processes {
			// A link cannot cross mounts, so it is made in the first folder, which has the same files.
			_, below, _ := strings.Cut(proc.path, "/"+strconv.Itoa(proc.plan.Seed)+"/")
			if err := os.Link(binary, filepath.Join(proc.plan.dir(), below)); err != nil {
				return err
			}
		}
		// The binary now goes with the last seed that uses it.
		if err := os.Remove(binary); err != nil {
			return err
		}
	}
	return nil
}

func writeScript(proc *process) error {
	// A child that another goroutine forks must not inherit the open file, or exec finds it busy.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	return os.WriteFile(proc.path, []byte(proc.script()), 0o755)
}
