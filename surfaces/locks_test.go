package surfaces

import (
	"math"
	"testing"

	"github.com/procwitness/procwitness/internal/observe"
)

var lockRows = map[string]observe.Lock{
	"1: POSIX  ADVISORY  WRITE 812 fd:01:1234 0 EOF":                    {Group: 1, Class: "POSIX", Write: true, PID: 812, Device: "253:1", Inode: 1234, End: math.MaxInt64},
	"1: -> POSIX  ADVISORY  READ 813 fd:01:1234 10 19":                  {Group: 1, Waiting: true, Class: "POSIX", PID: 813, Device: "253:1", Inode: 1234, Start: 10, End: 19},
	"2:   -> FLOCK  ADVISORY  WRITE 9 00:2f:18446744073709551615 0 EOF": {Group: 2, Waiting: true, Class: "FLOCK", Write: true, PID: 9, Device: "0:47", Inode: math.MaxUint64, End: math.MaxInt64},
	"3: OFDLCK ADVISORY  READ  -1 103:02:7 1073741826 1073742335":       {Group: 3, Class: "OFDLCK", PID: -1, Device: "259:2", Inode: 7, Start: 1073741826, End: 1073742335},
	"4: LEASE  BREAKING  UNLCK 77 08:01:5 0 EOF":                        {Group: 4, Class: "LEASE", PID: 77, Device: "8:1", Inode: 5, End: math.MaxInt64},
	"4: -> LEASE  BREAKER   WRITE 78 <none>:0 0 EOF":                    {Group: 4, Waiting: true, Class: "LEASE", Write: true, PID: 78, End: math.MaxInt64},
	"5: DELEG  ACTIVE    READ 1200 08:01:6 0 EOF":                       {Group: 5, Class: "DELEG", PID: 1200, Device: "8:1", Inode: 6, End: math.MaxInt64},
}

func TestLockRowsTellHoldersFromWaiters(t *testing.T) {
	for row, want := range lockRows {
		if got, err := parseLock(row); err != nil || got != want {
			t.Errorf("%q: got %+v, %v; want %+v", row, got, err, want)
		}
	}
	for _, row := range []string{"", "1: ->", "1: POSIX ADVISORY WRITE 812 fd:01:1234 0", "1: POSIX ADVISORY WRITE x fd:01:1 0 EOF", "1: POSIX ADVISORY WRITE 1 zz:01:1 0 EOF"} {
		if _, err := parseLock(row); err == nil {
			t.Errorf("%q parsed", row)
		}
	}
}

func FuzzLockRow(f *testing.F) {
	for row := range lockRows {
		f.Add(row)
	}
	f.Fuzz(func(t *testing.T, row string) {
		if lock, err := parseLock(row); err == nil && (lock.Class == "" || lock.Inode != 0 && lock.Device == "") {
			t.Errorf("got %+v", lock)
		}
	})
}
