package report

import (
	"html"
	"regexp"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/procwitness/procwitness/evidence"
)

func TestThePageLoadsNothingAndAllowsOnlyItsOwnCode(t *testing.T) {
	page := render(t, pages, chainBundle())
	between := func(open, end string) string {
		_, rest, _ := strings.Cut(page, open)
		inside, _, _ := strings.Cut(rest, end)
		return inside
	}
	wantInOrder(t, html.UnescapeString(between(`"Content-Security-Policy" content="`, `"`)), "default-src 'none'",
		"style-src "+sourceHash(between("<style>", "</style>"))+";", "script-src "+sourceHash(between("<script>", "</script>"))+";")
	wantNone(t, page, " src=", " style=", "http:", "https:", "@import", "ZgotmplZ")
	if handler := regexp.MustCompile(` on\w+=`).FindString(page); handler != "" {
		t.Errorf("the policy would block %q", handler)
	}
}

func TestThePageHasEverySurfaceAndThread(t *testing.T) {
	b := chainBundle()
	b.Surfaces = []evidence.Surface{{ID: "host.locks", Status: evidence.StatusOK}, {ID: "host.pressure", Status: evidence.StatusUnsupported, Reason: "no_psi"}}
	for tid := range 500 {
		b.Threads = append(b.Threads, thread(812, 7000+tid, "w", "S", 0, 2))
	}
	wantInOrder(t, render(t, pages, b), "<h1>waiter (812) is blocked", "held by", "root cause", "500 threads", "7499",
		"host.pressure", ">unsupported<", "no psi", "host.locks", ">ok<", "Bundle 0123abcd")
}

func TestTheGraphOfACycleComesBack(t *testing.T) {
	b := chainBundle()
	b.Waits = []evidence.Wait{wait(812, "lock", "a", "held by", 812), wait(812, "lock", "b", "held by", 812)}
	b.Waits[0].Waiter.TID, b.Waits[0].Holders[0].TID = 1, 2
	b.Waits[1].Waiter.TID, b.Waits[1].Holders[0].TID = 2, 1
	b.Diagnosis.Chain = []int{0, 1}
	g := newView(b).graph()
	if len(g.Cards) != 2 || len(g.Arrows) != 2 || g.Arrows[0].Class != "" || g.Arrows[1].Class != "back" || g.Arrows[1].to != g.Cards[0] {
		t.Errorf("cards %+v, arrows %+v", g.Cards, g.Arrows)
	}
}

func TestCardsNeverOverlapAndEveryHolderHasAnArrow(t *testing.T) {
	for seed := range 200 {
		b := rapid.Custom(func(t *rapid.T) *evidence.Bundle {
			b := &evidence.Bundle{Diagnosis: &evidence.Diagnosis{}}
			for i := range rapid.IntRange(1, 8).Draw(t, "waits") {
				holders := rapid.SliceOfNDistinct(rapid.IntRange(0, 12), 0, maxHolders, rapid.ID).Draw(t, "holders")
				b.Waits, b.Diagnosis.Chain = append(b.Waits, wait(i, "", "", "", holders...)), append(b.Diagnosis.Chain, i)
			}
			return b
		}).Example(seed)
		g, holders := newView(b).graph(), 0
		for _, w := range b.Waits {
			holders += len(w.Holders)
		}
		if len(g.Arrows) != holders {
			t.Errorf("seed %d: %d arrows for %d holders", seed, len(g.Arrows), holders)
		}
		taken := map[[2]int]bool{}
		for _, c := range g.Cards {
			if taken[[2]int{c.X, c.Y}] || c.X+cardWidth > g.Width || c.Y+cardHeight > g.Height {
				t.Errorf("seed %d: card %+v is covered or outside", seed, c)
			}
			taken[[2]int{c.X, c.Y}] = true
		}
	}
}
