package doctor

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"time"

	"github.com/procwitness/procwitness/client"
	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/text"
)

// daemonTimeout is how long a daemon gets to tell its status, which it has in memory.
const daemonTimeout = 3 * time.Second

// CheckDaemon asks a daemon how it is doing.
func CheckDaemon(ctx context.Context, daemon *client.Client) Check {
	const start = "to catch hangs while nobody is looking: systemctl start procwitness"
	ctx, cancel := context.WithTimeout(ctx, daemonTimeout)
	defer cancel()
	status, err := daemon.Status(ctx)
	check := Check{Name: "daemon", Status: evidence.StatusIOError, Remedy: "see 'procwitness status', and the daemon's log"}
	switch {
	case errors.Is(err, fs.ErrNotExist):
		check.Status, check.Detail, check.Remedy = evidence.StatusNotFound, "none is running", start
	case errors.Is(err, fs.ErrPermission):
		check.Status, check.Detail, check.Remedy = evidence.StatusPermissionDenied, err.Error(), "run as root, or join the procwitness group"
	case err != nil && ctx.Err() != nil:
		check.Status, check.Detail = evidence.StatusTimeout, fmt.Sprint("it did not answer within ", daemonTimeout)
		check.Remedy = "collect it with 'procwitness collect --unit procwitness', and restart it"
	case err != nil:
		check.Detail, check.Remedy = err.Error(), "see the daemon's log, and restart it"
	case len(status.Problems) > 0:
		check.Detail = status.Health + ": " + strings.Join(status.Problems, "; ")
	default:
		check.Status, check.Detail, check.Remedy = evidence.StatusOK, fmt.Sprintf("version %s, %s stored", status.Version, text.Plural(status.Store.Bundles, "bundle")), ""
	}
	check.Detail = text.Escape(check.Detail)
	return check
}
