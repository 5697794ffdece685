package kmsg

import (
	"slices"
	"strings"
	"testing"
)

var records = map[string]string{
	"3,812,245000123,-;INFO: task postgres:812 blocked for more than 120 seconds.\n":                                  "hung_task",
	"3,813,245000124,-,caller=T42;I/O error, dev sda, sector 8 op 0x1:(WRITE)\n SUBSYSTEM=block\n DEVICE=b8:0\n":      "io_error",
	"3,814,245000125,-;Buffer I/O error on dev dm-0, logical block 0, async page read\n":                              "io_error",
	"3,815,245000126,-;Memory cgroup out of memory: Killed process 77 (java) total-vm:1kB\n":                          "oom",
	"5,816,245000127,-;nfs: server files not responding, still trying\n":                                              "nfs",
	"6,817,245000128,-;nfs: server files OK\n":                                                                        "",
	"14,818,245000129,-;a program wrote this: I/O error\n":                                                            "",
	"6,819,245000130,c;usb 1-1: new device; nothing wrong\n NOTE=INFO: task x:1 blocked for more than 120 seconds.\n": "",
}

func TestParse(t *testing.T) {
	for data, want := range records {
		record, err := Parse([]byte(data))
		if got := strings.Join(record.Signs, " "); err != nil || got != want || record.Seq < 812 || record.AtUS < 245e6 {
			t.Errorf("%q: got %+v, %v; want the sign %q", data, record, err, want)
		}
	}
	for _, data := range []string{"", "text", "3,1;text", "3,x,1,-;text", "3,1,-1,-;text"} {
		if _, err := Parse([]byte(data)); err == nil {
			t.Errorf("%q parsed", data)
		}
	}
}

func TestTheLogIsCountedAndNotItsControls(t *testing.T) {
	log := slices.Repeat([][]byte{[]byte("3,7,100,-;I/O error, dev sda\n")}, 50)
	counts := Count(Parse, slices.Values(append(log, []byte("6,9,300,-;quiet\n"))))
	if counts.Records != 51 || counts.FirstSeq != 7 || counts.LastSeq != 9 || counts.FromUS != 100 || counts.ToUS != 300 {
		t.Errorf("got the window %+v", counts)
	}
	for _, sign := range counts.Signs {
		count, quoted := 0, 0
		if sign.Name == "io_error" {
			count, quoted = 50, keepLatest
		}
		if sign.Count != count || len(sign.Latest) != quoted || !sign.ControlFound {
			t.Errorf("got %+v, want a count of %d and its control found", sign, count)
		}
	}
}

func FuzzParse(f *testing.F) {
	for data := range records {
		f.Add([]byte(data))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		if record, err := Parse(data); err == nil && (strings.Contains(record.Text, "\n") || !strings.Contains(string(data), record.Text)) {
			t.Errorf("%q is not one line of the record", record.Text)
		}
	})
}
