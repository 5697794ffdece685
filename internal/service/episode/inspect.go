package episode

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"time"

	"github.com/procwitness/procwitness/evidence"
)

// Dir returns where the episodes of a state directory are.
func Dir(stateDir string) string { return filepath.Join(stateDir, "episodes") }

// Inspect is History.List for the files as they are now. It writes nothing, and says which it had to leave out.
func Inspect(dir string, since, until time.Time) (list []evidence.Episode, problems []string, err error) {
	d := disk{dir: dir}
	files, err := d.scanFiles()
	for id, file := range files {
		switch r, err := d.read(id, file); {
		case err == nil:
			list = append(list, r.Episode)
		case !errors.Is(err, fs.ErrNotExist): // a daemon may have just removed it
			problems = append(problems, fmt.Sprintf("%q is left out: %v", d.path(id), err))
		}
	}
	return within(list, since, until), problems, err
}
