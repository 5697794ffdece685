package generated

import (
	_ "embed"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"
)

var (
	//go:embed testdata/prelude.c
	preludeC string
	//go:embed testdata/prelude.py
	preludePython string
	//go:embed testdata/prelude.go.txt
	preludeGo string
)

// A syntax says how a language writes steps and functions. The functions' headers take a name.
type syntax struct {
	code          func(*op) string
	header        string
	endFunction   string
	endLoop       string
	needPrototype bool
}

var syntaxes = map[language]syntax{
	langC:      {func(o *op) string { return o.c }, "static void *%s(void *unused) {\n", "\treturn NULL;\n}\n", "}", true},
	langPython: {code: func(o *op) string { return o.python }, header: "def %s():\n"},
	langGo:     {func(o *op) string { return o.golang }, "func %s() {\n", "}\n", "}", false},
	langShell:  {code: func(o *op) string { return o.shell }, header: "%s() {\n", endFunction: "}\n"},
}

func (s syntax) write(out *strings.Builder, indent string, steps []step) {
	for _, st := range steps {
		code := s.code(st.op)
		for i, arg := range st.args {
			code = strings.ReplaceAll(code, "$"+strconv.Itoa(i+1), arg)
		}
		for line := range strings.Lines(code) {
			fmt.Fprintln(out, indent+strings.TrimSuffix(line, "\n"))
		}
		if st.body != nil {
			s.write(out, indent+"\t", st.body)
			fmt.Fprintln(out, indent+s.endLoop)
		}
	}
}

// functions returns the threads of the process, and last its entry, which starts them.
func (proc *process) functions() []*thread {
	entry := &thread{name: proc.entry, steps: slices.Clone(proc.setup)}
	for _, t := range proc.threads {
		entry.do(slices.Repeat([]step{opGo.of(t.name)}, t.copies)...)
	}
	switch {
	case proc.language == langShell:
		entry.do(opMark.of(proc.up))
		entry.do(proc.main.steps...)
		return []*thread{entry}
	case proc.joinsMain:
		entry.do(opStart.of("first", proc.main.name), opMark.of(proc.up), opJoin.of("first"))
	default:
		entry.do(opMark.of(proc.up), opCall.of(proc.main.name))
	}
	return append(slices.Clone(proc.threads), proc.main, entry)
}

func (proc *process) source() string {
	var out strings.Builder
	s, functions := syntaxes[proc.language], proc.functions()
	s.write(&out, "", proc.variables)
	if s.needPrototype {
		for _, t := range functions {
			fmt.Fprintf(&out, "static void *%s(void *);\n", t.name)
		}
	}
	for _, t := range functions {
		fmt.Fprintf(&out, "\n"+s.header, t.name)
		s.write(&out, "\t", t.steps)
		out.WriteString(s.endFunction)
	}
	return out.String()
}

// script returns the file of a Python or shell process.
func (proc *process) script() string {
	if proc.language == langShell {
		return "#!" + proc.interpreter + "\n" + proc.source() + proc.entry + "\n"
	}
	return "#!/usr/bin/python3\n" + preludePython + "\n\n" + proc.source() + "\n" + proc.entry + "()\n"
}

// sourceC returns one program that is each of the processes. Its argument names the entry.
func sourceC(processes []*process) string {
	var functions, main strings.Builder
	for _, proc := range processes {
		functions.WriteString(proc.source())
		fmt.Fprintf(&main, "\tif (!strcmp(argv[1], %q)) %[1]s(NULL);\n", proc.entry)
	}
	return preludeC + functions.String() + "\nint main(int argc, char **argv) {\n" + main.String() + "}\n"
}

// sourceGo is as sourceC.
func sourceGo(processes []*process) string {
	var functions, entries strings.Builder
	for _, proc := range processes {
		functions.WriteString(proc.source())
		fmt.Fprintf(&entries, "\tentries[%q] = %[1]s\n", proc.entry)
	}
	return preludeGo + functions.String() + "\nfunc init() {\n" + entries.String() + "}\n"
}

// Title says in one line what the seed builds.
func (p *Plan) Title() string {
	return fmt.Sprintf("seed %d: %s", p.Seed, strings.Join(append([]string{p.Scenario}, p.story...), "; "))
}

// describe lists the processes with their PIDs, and each thread's steps. It leaves out the marks, which only set the order.
func (p *Plan) describe(pids map[*process]int) string {
	var out strings.Builder
	for _, proc := range p.processes {
		role := "innocent"
		if slices.Contains(p.atFault, proc) {
			role = "AT FAULT"
		}
		if proc == p.target {
			role += ", TARGET"
		}
		if proc.stopped != "" {
			role += ", stopped"
		}
		fmt.Fprintf(&out, "  PID %d (%s) %s %s\n", pids[proc], role, proc.language, proc.path)
		if len(proc.variables) > 0 {
			fmt.Fprintf(&out, "    variables: %s\n", describeSteps(proc.variables))
		}
		for _, t := range proc.functions() {
			fmt.Fprintf(&out, "    %s: %s\n", t.name, describeSteps(t.steps))
		}
	}
	fmt.Fprintf(&out, "  may be called a deadlock: %t", p.deadlock)
	return out.String()
}

func describeSteps(steps []step) string {
	var words []string
	for _, s := range steps {
		word := s.op.name
		for _, arg := range s.args {
			word += " " + path.Base(arg)
		}
		if s.body != nil {
			word += " {" + describeSteps(s.body) + "}"
		}
		if s.op != opMark && s.op != opAwait && s.op != opWoke {
			words = append(words, word)
		}
	}
	return strings.Join(slices.Compact(words), "; ")
}
