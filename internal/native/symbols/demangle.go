package symbols

import (
	"strings"

	"github.com/ianlancetaylor/demangle"
)

// demangledBits bounds a demangled name to 2^10 bytes: back references let a short one expand
// exponentially.
const demangledBits = 10

// readable demangles a C++ or Rust name, without its parameters. Any other name stays as it is.
func readable(name string) (text string) {
	if !strings.HasPrefix(name, "_Z") && !strings.HasPrefix(name, "_R") {
		return name
	}
	defer func() {
		if recover() != nil {
			text = name
		}
	}()
	return demangle.Filter(name, demangle.NoParams, demangle.MaxLength(demangledBits))
}
