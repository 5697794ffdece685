// Package debuginfod names the frames of stripped programs from the debug files that a debuginfod server has for their
// build IDs. It sends a server nothing but those IDs, and keeps no file.
package debuginfod

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"net/http"
	"net/url"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/native/dwarf"
	"github.com/procwitness/procwitness/internal/native/elffile"
	"github.com/procwitness/procwitness/internal/native/symbols"
	"github.com/procwitness/procwitness/internal/native/unwind"
	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/internal/text"
)

const (
	maxFiles     = 256
	maxFileBytes = 4 << 30
	maxName      = 1024
	// dwarfBudget is the work that the lines of one file may take.
	dwarfBudget = 512 << 20
	// fetchTimeout is for one file, which a server may first have to unpack.
	fetchTimeout = 5 * time.Minute
)

// Client asks some servers in turn.
type Client struct{ servers []*url.URL }

// New takes URLs with spaces between them, as DEBUGINFOD_URLS has them.
func New(servers string) (*Client, error) {
	c := &Client{}
	for word := range strings.FieldsSeq(servers) {
		server, err := url.Parse(word)
		switch {
		case strings.HasPrefix(word, "ima:"): // a policy of elfutils' client
		case err != nil || server.Host == "" || server.Scheme != "http" && server.Scheme != "https":
			return nil, errors.New("a debuginfod server is a URL that begins with http:// or https://")
		default:
			c.servers = append(c.servers, server)
		}
	}
	if len(c.servers) == 0 {
		return nil, errors.New("no debuginfod server is given")
	}
	return c, nil
}

// use is a frame of a bundle.
type use struct {
	*evidence.Frame
	bundle    *evidence.Bundle
	innermost bool
}

// Name gives the frames without a function their names and lines, in place, and returns what stood in the way.
func (c *Client) Name(ctx context.Context, bundles []*evidence.Bundle) (problems []error) {
	unnamed, lines := map[string][]use{}, map[*evidence.Bundle][]evidence.SourceLine{}
	for _, b := range bundles {
		for _, stack := range b.Stacks {
			for i := range stack.Frames {
				if f := &stack.Frames[i]; f.Function == "" && isBuildID(f.BuildID) {
					unnamed[f.BuildID] = append(unnamed[f.BuildID], use{f, b, i == 0})
				}
			}
		}
	}
	ids := slices.Sorted(maps.Keys(unnamed))
	if len(ids) > maxFiles {
		ids, problems = ids[:maxFiles], append(problems, fmt.Errorf("only %d of %d debug files were asked for", maxFiles, len(ids)))
	}
	for _, id := range ids {
		if len(c.servers) == 0 {
			break
		}
		if err := c.nameFrom(ctx, id, unnamed[id], lines); err != nil {
			problems = append(problems, fmt.Errorf("no names for %s: %w", text.Clip(text.Printable(path.Base(unnamed[id][0].Module)), 80), err))
		}
	}
	for b, found := range lines {
		var reading observe.Reading
		observe.SetFacts(&reading, evidence.SourceFacts{Lines: found})
		b.Surfaces = append(b.Surfaces, evidence.Surface{
			ID: observe.SourceLines + "@debuginfod", Source: "debuginfod, and no part of the bundle", Status: evidence.StatusOK, Facts: reading.Facts,
		})
	}
	return problems
}

// isBuildID keeps a bundle from choosing any other part of the URL.
func isBuildID(id string) bool {
	return len(id) >= 16 && len(id) <= 128 && strings.Trim(id, "0123456789abcdef") == ""
}

func (c *Client) nameFrom(ctx context.Context, id string, frames []use, lines map[*evidence.Bundle][]evidence.SourceLine) error {
	file, err := os.CreateTemp("", "procwitness-debuginfo")
	if err != nil {
		return err
	}
	defer file.Close()
	_ = os.Remove(file.Name()) // so that it goes however this process ends
	size, err := c.fetch(ctx, id, file)
	if err != nil {
		return err
	}
	elf, err := elffile.Open(file, size)
	if err != nil {
		return err
	}
	if own, _ := elf.BuildID(); own != id {
		return errors.New("the server sent the file of another build")
	}
	module := symbols.New(elf, frames[0].Module, func(string) (io.ReaderAt, int64, error) { return nil, 0, fs.ErrNotExist })
	budget := &dwarf.Budget{Left: dwarfBudget}
	for _, f := range frames {
		addr, err := strconv.ParseUint(f.Offset, 0, 64)
		if err != nil {
			continue
		}
		if !f.innermost { // a return address lies after its call
			addr--
		}
		// A damaged table leaves the frame as it was.
		function, _ := module.Name(addr, addr)
		f.Function = text.Escape(text.Clip(function, maxName))
		if source, _ := module.Source(addr, budget); len(source) > 0 {
			lines[f.bundle] = append(lines[f.bundle], unwind.SourceLineOf(*f.Frame, source))
		}
	}
	return nil
}

// fetch writes the first file that a server has. A server that cannot be reached is not asked again.
func (c *Client) fetch(ctx context.Context, id string, into *os.File) (size int64, failure error) {
	failure = errors.New("no server has its build ID " + id)
	for _, server := range slices.Clone(c.servers) {
		size, err := download(ctx, server.JoinPath("buildid", id, "debuginfo"), into)
		if err == nil {
			return size, nil
		}
		if unreachable, ok := errors.AsType[*url.Error](err); ok {
			c.servers, err = slices.DeleteFunc(c.servers, func(s *url.URL) bool { return s == server }), unreachable.Err
		}
		if !errors.Is(err, errUnknown) {
			failure = fmt.Errorf("%s: %w", server.Host, err)
		}
	}
	return 0, failure
}

var errUnknown = errors.New("unknown build ID")

func download(ctx context.Context, from *url.URL, into *os.File) (int64, error) {
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, from.String(), nil)
	if err != nil {
		return 0, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return 0, err
	}
	defer response.Body.Close()
	switch response.StatusCode {
	case http.StatusOK:
		return io.Copy(io.NewOffsetWriter(into, 0), http.MaxBytesReader(nil, response.Body, maxFileBytes))
	case http.StatusNotFound:
		return 0, errUnknown
	}
	return 0, fmt.Errorf("it answered with status %d", response.StatusCode)
}
