package surfaces

import (
	"reflect"
	"testing"
)

func TestPackedListsComeBackTheSame(t *testing.T) {
	threads := copiedThreads{{registers{1, 2}, pieces{{span{3, 4, true}, 5}, {span{6, 7, false}, 8}}}, {registers{9}, pieces{{}}}}
	maps := mappings{{Start: 1, End: 2, Offset: 3, Exec: true, Path: "/bin/sh", Device: "8:1", Inode: 4}, {}}
	var (
		gotThreads copiedThreads
		gotMaps    mappings
	)
	packed, _ := threads.GobEncode()
	if err := gotThreads.GobDecode(packed); err != nil || !reflect.DeepEqual(gotThreads, threads) {
		t.Errorf("got %+v, %v", gotThreads, err)
	}
	packed, _ = maps.GobEncode()
	if err := gotMaps.GobDecode(packed); err != nil || !reflect.DeepEqual(gotMaps, maps) {
		t.Errorf("got %+v, %v", gotMaps, err)
	}
}

func FuzzPackedLists(f *testing.F) {
	f.Add(appendWords(nil, 1, 32, 0, 0, 0, 1<<63, 1<<63))
	f.Fuzz(func(t *testing.T, packed []byte) {
		var (
			threads copiedThreads
			maps    mappings
		)
		_, _ = threads.GobDecode(packed), maps.GobDecode(packed)
		if max(len(threads), len(maps)) > len(packed)/wordBytes {
			t.Errorf("%d bytes gave %d threads and %d mappings", len(packed), len(threads), len(maps))
		}
	})
}
