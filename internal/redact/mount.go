package redact

import (
	"slices"
	"strings"
)

// MountSource cleans what a filesystem was mounted from. That of a FUSE filesystem is any text that its
// server chose, often a URL or its whole configuration.
func MountSource(source string) string {
	const signs = "-_./@#+"
	hosts, path, remote := strings.Cut(source, ":/")
	switch {
	case source == "", strings.HasPrefix(source, "/dev/") && !strings.ContainsAny(source, "=?@ "):
		return source
	case strings.Contains(source, "://"):
		return value(source)
	case remote && isServers(hosts):
		return hosts + ":" + shortPath("/"+path)
	case isPath(source):
		return shortPath(source)
	case isName(strings.TrimSuffix(source, ":"), signs):
		return source
	}
	if name, rest, ok := strings.Cut(source, ":"); ok && isName(name, "-_.@#") {
		return name + ":" + value(rest)
	}
	return Mark
}

// isServers is true of what stands before the path in the source of NFS, sshfs or Ceph.
func isServers(text string) bool {
	return !slices.ContainsFunc(strings.Split(text, ","), func(server string) bool {
		return !isAddress(server) && !isName(server, "-_.@#")
	})
}

// MountOptions cleans the options of a mount. The kernel writes most of their values itself, so a
// number of any size and a word in lower case are harmless too.
func MountOptions(options string) string {
	items := strings.Split(options, ",")
	for i, item := range items {
		name, text, assigned := strings.Cut(item, "=")
		switch {
		case item == "":
		case !isName(name, "-_.+"):
			items[i] = Mark
		case !assigned:
		case isSecretUnder(name, text):
			items[i] = name + "=" + Mark
		case !isLowerName(text) && !all(strings.TrimRight(text, "kKmMgG"), isDigit):
			items[i] = name + "=" + value(text)
		}
	}
	return strings.Join(items, ",")
}
