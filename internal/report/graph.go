package report

import (
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/procwitness/procwitness/evidence"
)

// The geometry of the wait graph, in CSS pixels. cardChars is what fits on a line of a card.
const (
	cardWidth  = 204
	cardHeight = 92
	cardChars  = 25
	columnGap  = 88
	rowGap     = 36
	laneHeight = 26
	margin     = 26
)

// graph is the chain laid out from left to right: a card for each waiter and each last holder, and
// an arrow from a waiter to each of its holders.
type graph struct {
	Width, Height int
	Cards         []*card
	Arrows        []*arrow
}

type card struct {
	X, Y    int
	Title   string
	ID      string
	Lines   []cardLine
	Tooltip string
	Class   string
	column  int // -1 until it is placed
	out     []*arrow
}

type cardLine struct {
	Y    int
	Text string
}

type arrow struct {
	Path     string
	Label    string
	X, Y     int // of the label
	Class    string
	from, to *card
}

func (v *view) graph() *graph {
	if len(v.chain) == 0 {
		return nil
	}
	g := &graph{}
	for _, s := range v.chain {
		waiter := s.source.Waiter
		c := g.add(s.Name, s.ID, s.Wait)
		c.Tooltip = join(" ", c.Tooltip, s.Holders, around("[", s.Marks, "]"))
		if s.source.Threads > 1 {
			c.ID += ", " + plural(s.source.Threads, "thread")
		}
		if v.isCulprit(waiter) {
			c.Class = "culprit"
		}
	}
	ends := map[evidence.Waiter]*card{}
	for i, s := range v.chain {
		w := s.source
		for _, h := range w.Holders[:min(len(w.Holders), maxHolders)] {
			for _, to := range v.holderCards(g, ends, w, h) {
				g.connect(g.Cards[i], to, w)
			}
		}
		if n := len(w.Holders) - maxHolders; n > 0 {
			g.connect(g.Cards[i], g.add(plural(n, "more process"), "", "listed in the bundle"), w)
		}
	}
	g.place()
	g.route()
	return g
}

func (v *view) isCulprit(w evidence.Waiter) bool {
	return slices.ContainsFunc(v.bundle.Diagnosis.Culprits, func(h evidence.Holder) bool { return is(h, w) })
}

// holderCards finds the waits of a holder, or gives it a card of its own if it has none.
func (v *view) holderCards(g *graph, ends map[evidence.Waiter]*card, w *evidence.Wait, h evidence.Holder) (cards []*card) {
	for i, s := range v.chain {
		if is(h, s.source.Waiter) {
			cards = append(cards, g.Cards[i])
		}
	}
	if cards != nil {
		return cards
	}
	key := evidence.Waiter{PID: h.PID, TID: h.TID}
	if ends[key] == nil {
		role, class := "", ""
		if w.Inferred && len(w.Holders) > 1 {
			role = "a candidate"
		} else if v.isCulprit(key) {
			role, class = "root cause", "culprit"
		}
		ends[key] = g.add(v.holderName(h), taskID(h.PID, h.TID), role)
		ends[key].Class = class
	}
	return []*card{ends[key]}
}

func (g *graph) add(title, id, body string) *card {
	c := &card{Title: clip(title, cardChars-5), ID: around("PID ", id, ""), Tooltip: join(" ", id, title, body), column: -1}
	for i, text := range twoLines(body) {
		c.Lines = append(c.Lines, cardLine{62 + 17*i, text})
	}
	g.Cards = append(g.Cards, c)
	return c
}

// twoLines breaks after a comma or else at the last space that fits, and clips the rest.
func twoLines(s string) []string {
	runes := []rune(s)
	if len(runes) <= cardChars {
		return []string{s}
	}
	if first, rest, ok := strings.Cut(s, ", "); ok && utf8.RuneCountInString(first) < cardChars {
		return []string{first + ",", clip(rest, cardChars)}
	}
	for i := cardChars; i > 0; i-- {
		if runes[i] == ' ' {
			return []string{string(runes[:i]), clip(string(runes[i+1:]), cardChars)}
		}
	}
	return []string{string(runes[:cardChars]), clip(string(runes[cardChars:]), cardChars)}
}

func (g *graph) connect(from, to *card, w *evidence.Wait) {
	a := &arrow{from: from, to: to, Label: clip(relation(w), 12)}
	if w.Inferred {
		a.Class = "inferred"
	}
	from.out, g.Arrows = append(from.out, a), append(g.Arrows, a)
}

// place puts each card in the column of its distance from the first waiter that leads to it.
func (g *graph) place() {
	rows := map[int]int{}
	put := func(c *card, column, leastRow int) {
		row := max(rows[column], leastRow)
		c.column, c.X, c.Y = column, margin+column*(cardWidth+columnGap), margin+row*(cardHeight+rowGap)
		rows[column] = row + 1
		g.Width, g.Height = max(g.Width, c.X+cardWidth+margin), max(g.Height, c.Y+cardHeight+margin)
	}
	for _, root := range g.Cards {
		if root.column >= 0 {
			continue
		}
		put(root, 0, 0)
		for queue := []*card{root}; len(queue) > 0; queue = queue[1:] {
			for _, a := range queue[0].out {
				if a.to.column < 0 {
					put(a.to, a.from.column+1, (a.from.Y-margin)/(cardHeight+rowGap))
					queue = append(queue, a.to)
				}
			}
		}
	}
}

// route draws an arrow to the next column as a curve. Any other leaves to the right and comes back
// through a lane of its own below all cards, so that it never crosses one.
func (g *graph) route() {
	for _, a := range g.Arrows {
		x1, y1 := a.from.X+cardWidth, a.from.Y+cardHeight/2
		x2, y2 := a.to.X, a.to.Y+cardHeight/2
		if a.to.column == a.from.column+1 {
			bend := x1 + columnGap/4
			a.Path = fmt.Sprintf("M%d %d C%d %d %d %d %d %d H%d", x1, y1, bend, y1, x1, y2, bend, y2, x2)
			a.X, a.Y = x1+columnGap/2, y2-8
			continue
		}
		const stub, drop = 12, 22
		lane := g.Height + laneHeight/2
		a.Path = fmt.Sprintf("M%d %d h%d V%d H%d V%d H%d", x1, y1+drop, stub, lane, x2-stub-2, y2+drop, x2)
		a.X, a.Y, a.Class = (x1+x2)/2, lane-6, join(" ", a.Class, "back")
		g.Height += laneHeight
	}
}
