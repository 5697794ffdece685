package surfaces

import (
	"math"
	"reflect"
	"strings"
	"testing"

	"github.com/procwitness/procwitness/internal/observe"
)

const fdinfoHead = "pos:\t0\nflags:\t02100002\nmnt_id:\t29\nino:\t1234\n"

// fdinfoTails holds what each kind of file adds to the head.
var fdinfoTails = map[string]observe.Descriptor{
	"": {},
	"lock:\t1: OFDLCK ADVISORY  WRITE -1 08:01:1234 0 EOF\n": {
		Locks: []observe.Lock{{Group: 1, Class: "OFDLCK", Write: true, PID: -1, Device: "8:1", Inode: 1234, End: math.MaxInt64}},
	},
	"tfd:        5 events: 8000201d data:     7f0000000005  pos:0 ino:61af sdev:7\ntfd:        6 ev": {Watches: []observe.Watch{{FD: 5, Events: 0x8000201d}}},
	"fuse_connection:\t8388625\n":                                            {FUSEDevice: "8:17"},
	"Pid:\t77\nNSpid:\t77\t1\n":                                              {Target: "anon_inode:[pidfd]", PIDFD: 77},
	"eventfd-count:                0\neventfd-id: 0\n":                       {EventID: 1},
	"pending:\t1\ntotal:\t2\nAPI:\taa:0:1ff\n":                               {Target: "anon_inode:[userfaultfd]", Faults: 2},
	"CachedSqHead:\t3\nCachedCqTail:\t1\nPollList:\n  op=22, task_works=0\n": {Ring: &observe.Ring{Submitted: 3, Completed: 1, Polling: []int{22}}},
	"CachedSqHead:\t3\nCachedCqTail:\t1\n":                                   {},
	"fanotify flags:10 event-flags:0\nflags:\t0x7\nino:\tabc\n":              {},
}

func TestFDInfoOfEachKindOfFile(t *testing.T) {
	for tail, want := range fdinfoTails {
		got := observe.Descriptor{Target: want.Target}
		want.Flags, want.MountID, want.Inode = 0o2100002, 29, 1234
		if err := parseFDInfo([]byte(fdinfoHead+tail), &got); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%q: got %+v, %v; want %+v", tail, got, err, want)
		}
	}
	for _, text := range []string{"", "pos:\t0\n", "flags:\t9\n", fdinfoHead + "tfd: 5\n", fdinfoHead + "lock:\t1: FLOCK\n"} {
		if err := parseFDInfo([]byte(text), new(observe.Descriptor)); err == nil {
			t.Errorf("%q parsed", text)
		}
	}
}

func FuzzDescriptorInfo(f *testing.F) {
	for tail := range fdinfoTails {
		f.Add(fdinfoHead + tail)
	}
	f.Fuzz(func(t *testing.T, text string) {
		var d observe.Descriptor
		if parseFDInfo([]byte(text), &d) == nil && strings.Count(string(appendDescriptor(nil, d)), "\n") != 1 {
			t.Errorf("%+v is not one line of an artifact", d)
		}
	})
}
