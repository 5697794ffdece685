package ship

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/test/lab"
)

func stuckIn(offset string, functions ...string) *evidence.Bundle {
	b := &evidence.Bundle{
		Subject:   evidence.Subject{Kind: evidence.SubjectProcess, PID: 7},
		Processes: []evidence.Process{{PID: 7, Name: "a\x1b[2J\nb"}},
		Threads:   []evidence.Thread{{PID: 7, TID: 7, State: "S"}, {PID: 7, TID: 8, State: "D", KernelStack: new(0)}},
		Stacks:    []evidence.Stack{{End: evidence.EndComplete}},
		Diagnosis: &evidence.Diagnosis{Culprits: []evidence.Holder{{PID: 1}, {PID: 2}}},
	}
	for _, f := range functions {
		b.Stacks[0].Frames = append(b.Stacks[0].Frames, evidence.Frame{Function: f, Module: "kernel", Offset: offset})
	}
	return b
}

func TestTheRowDescribesTheBlockedThread(t *testing.T) {
	r := newRow(stuckIn("0x1", "io_schedule", "vfs_read", "do_syscall_64"), "db1", "", "")
	if *r.State != "D" || *r.KernelStack != "io_schedule < vfs_read" || r.Threads != 2 || r.ThreadsInD != 1 ||
		*r.Name != `a\x1b[2J\x0ab` || r.Culprits != 2 || r.CulpritPID != nil || r.Unit != nil {
		t.Errorf("row: %+v", r)
	}
	if other := newRow(stuckIn("0x2", "io_schedule.isra.0", "vfs_read", "el0_svc"), "", "", ""); *other.StackID != *r.StackID {
		t.Error("another build of the same stack has another ID")
	}
	if other := newRow(stuckIn("0x1", "io_schedule", "vfs_write"), "", "", ""); *other.StackID == *r.StackID {
		t.Error("another stack has the same ID")
	}
	if newRow(stuckIn(""), "", "", "").StackID != nil {
		t.Error("hosts without a kernel stack would all look alike")
	}
}

func TestAHostNameStaysInItsPartition(t *testing.T) {
	got := keysOf(&evidence.Bundle{Seal: &evidence.Seal{Digest: "sha256:ab"}}, "", "../x=y/é *").bundle
	if want := "bundles/date=0001-01-01/host=..%2Fx%3Dy%2F%C3%A9%20%2A/ab.json"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestTheDocumentedViewsHaveEveryColumn(t *testing.T) {
	doc, err := os.ReadFile(filepath.Join(lab.Root(), "docs", "operating", "fleet.md"))
	if err != nil {
		t.Fatal(err)
	}
	for name, shape := range map[string]reflect.Type{"bundles": reflect.TypeFor[row](), "episodes": reflect.TypeFor[episodeRow]()} {
		_, view, _ := strings.Cut(string(doc), "CREATE VIEW "+name)
		view, _, _ = strings.Cut(view, ";")
		for _, field := range reflect.VisibleFields(shape) {
			if column := field.Tag.Get("json"); !field.Anonymous && !strings.Contains(view, " "+column+": ") {
				t.Errorf("the view %s in docs/operating/fleet.md lacks %s", name, column)
			}
		}
	}
}

func TestCredentialFilesAsPeopleSaveThem(t *testing.T) {
	for _, text := range []string{
		"aws_access_key_id=id\naws_secret_access_key=s/+=",
		"\ufeff[default]\r\naws_access_key_id = id  # the host's\r\naws_secret_access_key\t= s/+=\r\n",
		"[other]\naws_access_key_id=no\n[default]\naws_access_key_id=id\naws_secret_access_key=s/+=\n[last]\naws_secret_access_key=no\n",
		"; mine\n[default] # this one\naws_access_key_id: id\naws_secret_access_key = \"s/+=\"",
		"export AWS_ACCESS_KEY_ID=\"id\"\nAWS_SECRET_ACCESS_KEY='s/+='\n#AWS_SECRET_ACCESS_KEY=old\n",
	} {
		path := filepath.Join(t.TempDir(), "credentials")
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		if keys, err := (Config{CredentialsFile: path}).credentials(); err != nil || keys.id != "id" || keys.secret != "s/+=" {
			t.Errorf("%q gave %+v, %v", text, keys, err)
		}
	}
}

func FuzzParseCredentials(f *testing.F) {
	f.Add("[default]\naws_access_key_id = a # b\nexport AWS_SESSION_TOKEN='c'")
	f.Fuzz(func(t *testing.T, text string) {
		if keys, err := parseCredentials([]byte(text)); (err == nil) != (keys.id != "" && keys.secret != "") {
			t.Errorf("%+v, %v", keys, err)
		}
	})
}
