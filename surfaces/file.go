package surfaces

import (
	"context"
	"errors"
	"fmt"
	"syscall"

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
			got := rd.fetch(rd.ctx, rd.target, file.needs, file.id, file.limit, file.name)[0]
			if rd.out.Artifact = got.Data; len(got.Data) == 0 {
				return got.Outcome
			}
			if err := file.parse(rd.target.Process, &rd.out); err != nil {
				return worse(got.Outcome, observe.OutcomeOf(fmt.Errorf("%s: %w", file.name, err)))
			}
			return got.Outcome
		},
	}
}

type filesRequest struct {
	Names []string // relative to the target, or absolute
	Limit int      // for each
}

type fileContent struct {
	Data    []byte
	Outcome observe.Outcome
}

// fetch returns the content of each named file, in order.
func (r *Reader) fetch(ctx context.Context, t *Target, needs lock, surface string, limit int, names ...string) []fileContent {
	var files []fileContent
	result := ask(ctx, r, t, needs, filesJob, helper.Call[filesRequest, fileContent]{
		Surface: surface, Request: filesRequest{names, limit},
		Each: func(file fileContent) { files = append(files, file) },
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
		data, err := dir.ReadWatched(name, nil, req.Limit, func() { out.Begin(helper.Step{Path: name}) })
		switch {
		case errors.Is(err, procfile.ErrTooLong):
			out.Send(fileContent{data, truncated(fmt.Sprintf("only the first %d KiB were read", req.Limit>>10))})
		case name == mountsFileName && errors.Is(err, syscall.EINVAL):
			out.Send(fileContent{nil, observe.Fail(evidence.StatusNotFound, "exiting", "the process has left its mount namespace")})
		case err != nil:
			out.Send(fileContent{nil, observe.OutcomeOf(err)})
		default:
			out.Send(fileContent{data, observe.OK})
		}
	}
	return nil
}}

// count is the facts of a surface that is a list.
type count struct {
	Count int `json:"count"`
}
