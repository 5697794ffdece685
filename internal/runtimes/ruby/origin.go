package ruby

import (
	"path"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/procwitness/procwitness/internal/observe"
)

// origin says whose code something is.
type origin uint8

const (
	ofProgram origin = iota
	ofGem
	ofRuby
)

// readLoadPath finds $LOAD_PATH among the members of the virtual machine, as the array that has the folder from which
// Ruby loaded its encodings. Of its forms the last has no symbolic links, as the names of required files have none.
func (h *heap) readLoadPath(maps []observe.Mapping) {
	const members, maxFolders, encodings = 256, 4096, "/enc/encdb.so"
	i := slices.IndexFunc(maps, func(m observe.Mapping) bool { return strings.Contains(m.Path, encodings) })
	if i < 0 {
		return
	}
	compiled, _, _ := strings.Cut(maps[i].Path, encodings)
	for _, member := range h.Words(h.vm, members) {
		at, count := h.array(member)
		if first := h.text(h.item(member, 0)); first == "" || strings.HasSuffix(first, ".so") || count > maxFolders { // $LOADED_FEATURES
			continue
		}
		var folders []string
		for _, item := range h.Words(at, int(count)) {
			folders = append(folders, h.text(item))
		}
		// A chroot puts more before the mapping's path.
		last := slices.IndexFunc(folders, func(f string) bool { return path.IsAbs(f) && strings.HasSuffix(compiled, f) })
		if last < 1 {
			continue
		}
		// Ruby starts with the site's and the vendor's folders, its library, and then that one (loadpath.c).
		first := last - 1
		for first > 0 && addOnFolder().MatchString(folders[first-1]) {
			first--
		}
		h.loadPath, h.own = folders, folders[first:last+1]
	}
}

var (
	addOnFolder = lazyPattern(`/(site|vendor)_ruby(/[0-9.]+(/[^/]+)?)?$`)
	// RubyGems installs into NAME-VERSION, and Bundler's checkouts into NAME-COMMIT.
	gemFolder = lazyPattern(`^.*/gems/[^/]+-([0-9][^/]*|[0-9a-f]{12})/`)
)

func lazyPattern(text string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(text) })
}

func (h *heap) originOf(file string) origin {
	whose, known := h.origins[file]
	if known {
		return whose
	}
	gem := gemFolder().FindString(file)
	switch {
	case strings.HasPrefix(file, "<internal:"), slices.ContainsFunc(h.own, func(f string) bool { return strings.HasPrefix(file, f+"/") }):
		whose = ofRuby
	case gem != "" && (h.own == nil || slices.ContainsFunc(h.loadPath, func(f string) bool { return strings.HasPrefix(f, gem) })):
		whose = ofGem
	case h.own == nil && strings.Contains(file, "/ruby/"+h.version+".0/"): // a build with its encodings linked in
		whose = ofRuby
	}
	h.origins[file], h.steps = whose, h.steps-len(h.loadPath)/16
	return whose
}
