package surfaces

import (
	"math"
	"reflect"
	"testing"

	"github.com/procwitness/procwitness/internal/observe"
)

func FuzzDescriptorsReadBack(f *testing.F) {
	f.Add("/a b\tino=1 lock=x\n", uint64(math.MaxUint64), int64(7), true)
	f.Add("3\t/l\tflags=02 lock=FLOCK,write:true,pid:1,8:1:2,0-9\n", uint64(1), int64(0), false)
	f.Fuzz(func(t *testing.T, target string, inode uint64, start int64, write bool) {
		_, _ = ParseDescriptors([]byte(target))
		lock := observe.Lock{Class: "OFDLCK", Write: write, PID: -1, Device: "8:1", Inode: inode, Start: start & math.MaxInt64, End: math.MaxInt64}
		want := observe.Descriptor{FD: 3, Target: target, Flags: 0o100002, Inode: inode, Locks: []observe.Lock{lock}}
		got, err := ParseDescriptors(appendDescriptor(nil, want))
		if want.Target = cell(target); err != nil || !reflect.DeepEqual(got, []observe.Descriptor{want}) {
			t.Errorf("got %+v and %v, want %+v", got, err, want)
		}
	})
}
