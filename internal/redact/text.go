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
		text = hide(text, knownForms().assignment)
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
	text = (&commandLine{full: true}).withoutKnownForms(Message(text))
	var out strings.Builder
	for text != "" {
		end := strings.IndexAny(text, punctuation)
		if end < 0 {
			end = len(text)
		}
		word := strings.TrimRight(text[:end], "!")
		if word == "" || isName(withoutCgroupIDs(word), signs) {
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

// The ID of a container or a pod looks like a token, and in a cgroup's path it is the evidence.
var cgroupID = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`(?:docker[-/]|containerd-|crio-|libpod-)[0-9a-f]{64}|pod[0-9a-f_-]{36}(?:/[0-9a-f]{64})?`)
})

func withoutCgroupIDs(word string) string {
	if len(word) < len("pod")+36 {
		return word
	}
	return cgroupID().ReplaceAllLiteralString(word, "id")
}

// Name cleans the name of a process or thread, which may be the start of a title with arguments.
func Name(name string) string {
	if !strings.Contains(name, "=") && !strings.Contains(name, "://") && !strings.Contains(name, " -") {
		return name
	}
	return (&commandLine{}).script(name)
}

// Field cleans the value of a named field, such as an alert's label or annotation.
func Field(name, value string) string {
	if value != "" && namesSecret(name) {
		return Mark
	}
	return Text(value)
}

// TaskName cleans the name that a program gave to a thread or a task in its heap. That has no limit, and is often
// built from the request in hand.
func TaskName(name string) string { return Text(Name(name)) }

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
