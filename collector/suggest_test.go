package collector

import (
	"testing"

	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/surfaces"
)

func TestNearNamesAreSuggested(t *testing.T) {
	in := func(name, cgroup string) surfaces.Listed {
		return surfaces.Listed{Name: name, Cgroups: observe.Cgroups{{Path: cgroup}}}
	}
	all := []surfaces.Listed{
		in("nginx", "/system.slice/nginx.service"), in("nginx", "/system.slice/nginx.service"), in("sh", "/system.slice/cron.service"),
		in("postgres", "/system.slice/postgresql@15-main.service"), in("evil\x1b[2J", "/"),
	}
	for _, c := range []struct {
		request Request
		want    string
	}{
		{Request{Name: "ngnix"}, "; did you mean nginx?"}, {Request{Name: "PostgreSQL"}, "; did you mean postgres?"},
		{Request{Name: "evil"}, `; did you mean 'evil\x1b[2J'?`}, {Request{Name: "java"}, ""},
		{Request{Unit: "postgresql.service"}, "; did you mean postgresql@15-main?"}, {Request{Unit: "sshd.service"}, ""},
		{Request{Unit: "sytem.slice"}, "; did you mean system.slice?"},
	} {
		if got := suggest(c.request, all); got != c.want {
			t.Errorf("%s%s: got %q, want %q", c.request.Name, c.request.Unit, got, c.want)
		}
	}
}
