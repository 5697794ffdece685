package redact

import (
	"path"
	"regexp"
	"strings"
	"sync"
)

// Message cleans a line that procwitness wrote around text from outside: an error or a record of its
// log. URLs keep their scheme and host, and a secret's name=value loses its value.
func Message(text string) string {
	if strings.Contains(text, "://") {
		text = urlInText().ReplaceAllStringFunc(text, func(url string) string {
			bare := strings.TrimRight(url, `.,:;)'\`)
			return shortURL(bare) + url[len(bare):]
		})
	}
	if strings.Contains(text, "=") {
		text = hideAssignments(text)
	}
	return text
}

var urlInText = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`[A-Za-z][A-Za-z0-9+.-]*://[^\s"]+`)
})

// Text cleans prose from outside, such as a line of the kernel log or an alert's annotation. It keeps
// words, numbers, names and paths, unless they stand in a form that is known to hold a secret.
func Text(text string) string {
	const punctuation, signs = " \t\r\n,;:=()[]{}<>|\"'`?", "-_./+@#%*~"
	text = (&commandLine{full: true, prose: true}).withoutKnownForms(Message(text))
	var out strings.Builder
	for text != "" {
		end := strings.IndexAny(text, punctuation)
		if end < 0 {
			end = len(text)
		}
		word := strings.TrimRight(text[:end], "!")
		if word == "" || isName(withoutIDs(word), signs) {
			out.WriteString(word)
		} else {
			out.WriteString(Mark)
		}
		rest := strings.TrimLeft(text[end:], punctuation)
		out.WriteString(text[len(word) : len(text)-len(rest)])
		text = rest
	}
	return out.String()
}

// The ID of a container, a pod, a layer or a package looks like a token, and in a path it is the evidence.
var idInPath = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`((?:docker|containers|overlay2?|overlay-containers|moby|k8s\.io|sandboxes|sha256)/|(?:docker|containerd|crio|libpod)-)[0-9a-f]{64}|` +
		`(pods/|pod)[0-9a-f_-]{36}(?:(/)[0-9a-f]{64})?|(overlay2?/l/)[A-Z2-7]{26}|(/nix/store/)[0-9a-z]{32}`)
})

// withoutIDs keeps every slash of a path.
func withoutIDs(path string) string {
	const shortest = 36
	if len(path) < shortest {
		return path
	}
	return idInPath().ReplaceAllString(path, "${1}${2}${4}${5}id${3}")
}

// Field cleans the value of a named field, such as an alert's label or annotation.
func Field(name, value string) string {
	if value != "" && namesSecret(name) {
		return Mark
	}
	return Text(value)
}

// Label cleans a name that is fixed before a program runs, such as that of an image or of a source file. It stays
// unless it has an option, an assignment or a URL.
func Label(name string) string {
	if !strings.Contains(name, "=") && !strings.Contains(name, "://") && !strings.Contains(name, " -") {
		return Path(name)
	}
	return (&commandLine{}).script(name)
}

// KernelLog is Text for a line of the kernel log, which quotes the names of threads.
func KernelLog(line string) string {
	if at := threadInLog().FindStringSubmatchIndex(line); at != nil {
		for i := 2; i < len(at); i += 2 {
			if from, to := at[i], at[i+1]; from >= 0 {
				return Text(line[:from] + Name(line[from:to]) + line[to:])
			}
		}
	}
	return Text(line)
}

var threadInLog = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`task (.+):\d+ blocked|process \d+ \((.+)\) |,task=(.+),pid=|^\[[\d.]+\] (.+) invoked oom-killer`)
})

// MissingFile cleans a name that a program looked for in vain. It need not be that of a file: it may be any of the
// program's arguments.
func MissingFile(name string) string {
	switch dir, base := path.Split(name); {
	case name == "":
		return name
	case strings.Contains(name, "://"):
		return shortURL(name)
	case isPath(dir) && path.IsAbs(dir):
		return dir + shortPath(base)
	}
	return shortPath(name)
}
