package surfaces

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"syscall"
	"time"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/helper"
	"github.com/procwitness/procwitness/internal/kernel/procfile"
	"github.com/procwitness/procwitness/internal/observe"
)

// processFile is a surface that is one file under /proc/PID.
type processFile struct {
	id, name string
	needs    lock
	limit    int
	// userOnly marks a file that says nothing about a zombie or a kernel thread.
	userOnly bool
	// parse fills in the process, and sets the reading's facts. It may replace the artifact.
	parse func(p *observe.Process, r *observe.Reading) error
}

// source makes a line of the table out of a file.
func (file processFile) source(when occasion) *source {
	return &source{
		id: file.id, from: "/proc/PID/" + file.name, when: when, blocks: file.needs, userOnly: file.userOnly, whyEmpty: "empty_file",
		read: func(rd *read) observe.Outcome {
			outcome := rd.fetchArtifact(file.needs, file.limit, file.name)
			if len(rd.out.Artifact) == 0 {
				return outcome
			}
			if err := file.parse(rd.target.Process, &rd.out); err != nil {
				return worse(outcome, observe.OutcomeOf(fmt.Errorf("%s: %w", file.name, err)))
			}
			return outcome
		},
	}
}

// largeFile is the size from which a file travels as bulk data.
const largeFile = 64 << 10

type filesRequest struct {
	Names []string // relative to the target, or absolute
	Limit int      // for each
	// Begun, if set, is when the helper was told to begin on the first.
	Begun time.Duration
}

type fileContent struct {
	Data    []byte
	Outcome observe.Outcome
	// For a read that was begun early: when it ended, and how long it took.
	At, Took time.Duration
}

// fetchArtifact makes one file the artifact of a read.
func (rd *read) fetchArtifact(needs lock, limit int, name string) observe.Outcome {
	got := rd.fetch(rd.ctx, rd.target, needs, rd.id, limit, name)[0]
	rd.out.Artifact, rd.out.At, rd.out.Duration = got.Data, got.At, got.Took
	return got.Outcome
}

// fetch returns the content of each named file, in order.
func (r *Reader) fetch(ctx context.Context, t *Target, needs lock, surface string, limit int, names ...string) []fileContent {
	var (
		files []fileContent
		large []byte // the data of the next
	)
	request := filesRequest{Names: names, Limit: limit}
	if len(names) == 1 {
		request.Begun = r.begun[begunFile{t, names[0]}]
		delete(r.begun, begunFile{t, names[0]})
	}
	result := ask(ctx, r, t, needs, filesJob, helper.Call[filesRequest, fileContent]{
		Surface: surface, Request: request,
		EachBulk: func(data []byte) { large = bytes.Clone(data) },
		Each: func(file fileContent) {
			if large != nil {
				file.Data, large = large, nil
			}
			files = append(files, file)
		},
	})
	for len(files) < len(names) {
		files = append(files, fileContent{Outcome: result.Outcome})
	}
	return files
}

var filesJob = helper.Job[filesRequest, fileContent]{Name: "files", Run: func(req filesRequest, out *helper.Stream[fileContent]) error {
	dir := procfile.Root
	if len(out.Files) > 0 {
		dir = out.Dir(0)
	}
	for _, name := range req.Names {
		progress := func() { out.Begin(helper.Step{Path: name}) }
		var file fileContent
		if begun := takeBegun(name, req.Begun); begun != nil {
			file = begun.wait(progress)
		} else {
			file = readFile(dir, name, req.Limit, progress)
		}
		if len(file.Data) > largeFile {
			out.SendBulk(file.Data)
			file.Data = nil
		}
		out.Send(file)
	}
	return nil
}}

func readFile(dir procfile.Dir, name string, limit int, progress func()) fileContent {
	switch data, err := dir.ReadWatched(name, nil, limit, progress); {
	case errors.Is(err, procfile.ErrTooLong):
		return fileContent{Data: data, Outcome: truncated(fmt.Sprintf("only the first %d KiB were read", limit>>10))}
	case name == mountsFileName && errors.Is(err, syscall.EINVAL):
		return fileContent{Outcome: observe.Fail(evidence.StatusNotFound, "exiting", "the process has left its mount namespace")}
	case err != nil:
		return fileContent{Outcome: observe.OutcomeOf(err)}
	default:
		return fileContent{Data: data, Outcome: observe.OK}
	}
}

// count is the facts of a surface that is a list.
type count struct {
	Count int `json:"count"`
}
