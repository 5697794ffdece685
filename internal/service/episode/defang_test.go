package episode

import (
	"regexp"
	"strings"
	"testing"

	"github.com/procwitness/procwitness/evidence"
)

var chatMarkup = []string{
	"<!channel>", "<@U024BE7LH>", "<#C024BE7LR>", "<https://example.com|reset>", "<users/all>", "<at>Ann</at>", "<@&1>", "@everyone", "@here",
	"@all", "@**all**", "x @channel", "&#64;channel", "&commat;here", "&lt;!here&gt;", "~town-square", "#general", "[reset](/login)",
	"![x](//example.com/x.png)", "@(/login)", "https://example.com/reset", "HTTP://intranet", "zoommtg://join", "example.com/reset",
	"www.example.test", "#www.x", "ann@example.org", "discord.gg/abc", "EXAMPLE.CO.UK", "example。com", "пример.рф", "example.xn--p1ai",
	"mailto:ann", "tel:+15550100", "192.0.2.1:8080/login", "`@here`", "\n[a]: //example.com", "example.co.za", "example.github.io",
}

// acted is what chat services act on, written apart from the rules that remove it.
var acted = regexp.MustCompile(`(?i)<[^ ]|@[^\]]|\]\(|://|&#|&\w+;|(^| )[#~][a-z]|www\.|[.。](com|org|gg|io|uk|za|рф|xn--)(\PL|$)|\.xn--|(mailto|tel):\w|(\d+\.){3}\d+(:\d+)?/|[\n` + "`]")

func FuzzATargetsTextIsNoMentionAndNoLink(f *testing.F) {
	for _, markup := range chatMarkup {
		f.Add(markup)
	}
	f.Add(strings.Join(chatMarkup, ""))
	f.Fuzz(func(t *testing.T, name string) {
		got := worded(Event{Event: Began, Episode: evidence.Episode{Host: "db1", Summary: "sh (7) waits for " + name}})
		if found := acted.FindString(got.Text); found != "" || !strings.HasSuffix(got.Episode.Summary, name) {
			t.Errorf("%q is left in %q", found, got.Text)
		}
	})
}

func TestDefangChangesOnlyWhatAChatActsOn(t *testing.T) {
	for _, markup := range chatMarkup {
		if defang(markup) == markup {
			t.Errorf("%q is left as it was", markup)
		}
	}
	for in, want := range map[string]string{
		"flock (812) waits for /var/lib/app.lock, held by python3.11 (77)":  "",
		"pipe:[4711] of kworker/0:1 in nginx.service, Thread #3, for 2.5 s": "",
		"an answer from 192.0.2.1:5432, in Main.lambda$run (Main.kt:12)":    "",
		"ann@example.com at https://example.org/a":                          "ann[@]example[.]com at https[:]//example[.]org/a",
	} {
		if got := defang(in); got != want && (want != "" || got != in) {
			t.Errorf("%q became %q", in, got)
		}
	}
}
