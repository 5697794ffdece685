package sockdiag

import (
	"net/netip"
	"testing"
)

func FuzzParseTracked(f *testing.F) {
	for _, ends := range [][2]string{{"10.0.0.1:1", "10.0.0.2:80"}, {"[fd00::1]:1", "[fd00::2]:80"}} {
		route := Route{"tcp", netip.MustParseAddrPort(ends[0]), netip.MustParseAddrPort(ends[1])}
		entry := encodeRoute(route)[netfilterHeaderLength:]
		if got := parseTuple(entry[4:]); got != route {
			f.Errorf("%v came back as %v", route, got)
		}
		f.Add(entry)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		if got := parseTracked(data); got.original.To.IsValid() != got.reply.From.IsValid() {
			t.Errorf("half an entry: %v", got)
		}
		_, _ = isSubflow(data), parseMultipathInfo(data)
	})
}
