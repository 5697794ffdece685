package redact

import (
	"slices"
	"strings"
	"testing"
)

// In each case "|" parts the arguments, and the secret is between angle brackets.
var secrets = []string{
	"app|--password=<a b c>", "app|--password|<x>", "app|-token|<-x>", "app|--db-pass|<x>", "app|--api-key=<x>", "app|--apiKey|<x>",
	"java|-Dspring.datasource.password=<x>|-jar", "env|AWS_SECRET_ACCESS_KEY=<x>|app", "env|PGPASSWORD=<x>|psql", "redis-server|--requirepass|<x>",
	"psql|postgres://u:<x>@db/app", "psql|postgres://u:<p@ss/w>@db/app", "redis-cli|-u|redis://:<x>@cache", "git|clone|https://<x>@example.org/a.git",
	"curl|https://example.org/?a=1&access_token=<x>&b=2", "curl|-H|Authorization: <Bearer x>", "curl|-H|X-Api-Key: <x>", "curl|-u|bob:<x>", "curl|--user=bob:<x>",
	"psql|host=db password=<x> user=bob", "app|--dsn=bob:<x>@tcp(db:3306)/app", `app|{"password":<"x y">}`, "app|Server=db;Pwd=<x>;Uid=bob",
	"sh|-c|PGPASSWORD=<x> psql --token <'y z'> && mysql -p<w> db", "worker --secret=<x> --queue=mail",
	"mysql|-p<x>", "sudo|/usr/bin/mysqldump|-uroot|-p<x>", "sshpass|-p|<x>|ssh|db", "redis-cli|-a|<x>", "openssl|rsa|-passin|<pass:x>",
}

var harmless = []string{
	"app|--password-file=/etc/pw", "app|--token-file|/etc/token", "psql|--no-password|db", "app|--password|--verbose", "ssh|-p|22|bob@db",
	"mysql|-p|db", "app|--bypass=1|--compass|north", "curl|https://example.org:8443/a", "git|clone|ssh://git@example.org/a.git", "passwd|bob",
	"sshpass|-f|/etc/pw|ssh|db", "",
}

func TestArguments(t *testing.T) {
	for _, c := range slices.Concat(secrets, harmless) {
		var input, want strings.Builder
		for i, part := range strings.Split(strings.ReplaceAll(c, ">", "<"), "<") {
			if input.WriteString(part); i%2 == 1 {
				part = Mark
			}
			want.WriteString(part)
		}
		got, count := Arguments(strings.Split(input.String(), "|"))
		if strings.Join(got, "|") != want.String() || count != strings.Count(c, "<") {
			t.Errorf("%s: got %q with %d redacted", c, got, count)
		}
	}
}

func FuzzArguments(f *testing.F) {
	for _, c := range secrets {
		f.Add(c)
	}
	f.Fuzz(func(t *testing.T, line string) {
		const secret = "zq9secretless7"
		args := append(strings.Split(line, "|"), "--password="+secret)
		clean, count := Arguments(args)
		if len(clean) != len(args) || count == 0 || strings.Contains(clean[len(clean)-1], secret) {
			t.Errorf("%q became %q", args, clean)
		}
	})
}
