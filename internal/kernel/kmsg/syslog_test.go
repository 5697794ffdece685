package kmsg

import (
	"bytes"
	"slices"
	"strings"
	"testing"
)

const syslogLines = "<3>[    2.000123] I/O error, dev sd\x1ba\n" +
	"<14>[    3.000000] a program wrote this: I/O error\n" +
	"<3>I/O error, dev sdb, without printk.time\n" +
	"no prefix\n" +
	"<6>[123456.500000][    T1] quiet\n"

func TestSyslogIsCountedAsTheDeviceIs(t *testing.T) {
	counts := Count(Parse, FromSyslog([]byte(syslogLines)))
	if counts.Records != 4 || counts.Unparsed != 1 || counts.FromUS != 2_000123 || counts.ToUS != 123456_500000 {
		t.Errorf("got the window %+v", counts)
	}
	if errors := counts.Signs[1]; errors.Count != 2 || !strings.HasPrefix(errors.Latest[0], "[2.000123] I/O error") {
		t.Errorf("got %+v", errors)
	}
}

func FuzzFromSyslog(f *testing.F) {
	f.Add([]byte(syslogLines))
	f.Fuzz(func(t *testing.T, log []byte) {
		records := slices.Collect(FromSyslog(log))
		if lines := slices.Collect(bytes.Lines(log)); len(records) != len(lines) {
			t.Errorf("%d lines gave %d records", len(lines), len(records))
		}
		for _, record := range records {
			_, err := Parse(record)
			if len(record) > 0 && err != nil || slices.ContainsFunc(record, func(c byte) bool { return c < ' ' || c > '~' }) {
				t.Errorf("%q: %v", record, err)
			}
		}
	})
}
