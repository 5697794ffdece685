package runtimes

import (
	"errors"
	"reflect"
	"strings"
	"testing"

	"github.com/procwitness/procwitness/internal/observe"
)

// script is an instance that gives one runtime after another, and panics when it has no more.
type script []observe.Runtime

func (s *script) Read(*Target) (next observe.Runtime, _ error) {
	if len(*s) == 0 {
		panic("a value from the heap")
	}
	next, *s = (*s)[0], (*s)[1:]
	return next, nil
}

func TestOnlyWhatTwoReadsAgreeOnIsKept(t *testing.T) {
	locked := func(holder observe.TaskID) observe.TaskWait {
		return observe.TaskWait{State: observe.TaskLocked, Object: 8, Holders: []observe.TaskRef{{Task: holder}}}
	}
	stack := func(inner string, line int) []observe.SourceFrame {
		return []observe.SourceFrame{{Function: inner}, {Function: "loop", Line: line}, {Function: "main", Line: 1}}
	}
	got, err := ReadTwice(nil, &script{
		{Tasks: []observe.Task{{ID: 1, Wait: locked(2), Frames: stack("a", 5)}, {ID: 2, OwnsThread: true, Wait: locked(1), Frames: stack("a", 5)}}},
		{Tasks: []observe.Task{{ID: 1, Wait: locked(2), Frames: stack("a", 5)}, {ID: 2, OwnsThread: true, Wait: locked(3), Frames: stack("a", 6)}, {ID: 3, Wait: locked(1)}}},
	}, func() {})
	want := []observe.Task{
		{ID: 1, Wait: locked(2), Frames: stack("a", 5)},
		{ID: 2, OwnsThread: true, Wait: observe.TaskWait{State: observe.TaskInThread, Moving: true}, Frames: stack("a", 6)[1:]},
		{ID: 3, Wait: observe.TaskWait{State: observe.TaskRunnable, Moving: true}},
	}
	if err != nil || !reflect.DeepEqual(got.Tasks, want) {
		t.Errorf("%+v, %v", got.Tasks, err)
	}
}

func TestAPanicIsAnErrorWithoutItsValue(t *testing.T) {
	if _, err := ReadTwice(nil, &script{}, func() {}); !errors.Is(err, ErrPanic) || strings.Contains(err.Error(), "heap") {
		t.Error(err)
	}
}
