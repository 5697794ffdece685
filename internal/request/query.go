package request

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/procwitness/procwitness/client"
	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/text"
)

// ParseKind reads a kind of wait in either letter case. It refuses one that no bundle can have, which would select
// nothing and look like a healthy host.
func ParseKind(given string) (evidence.WaitKind, error) {
	kind := evidence.WaitKind(strings.NewReplacer("-", "_", " ", "_").Replace(strings.ToLower(strings.TrimSpace(given))))
	if given == "" || slices.Contains(evidence.WaitKinds(), kind) {
		return kind, nil
	}
	var known []string
	for _, one := range evidence.WaitKinds() {
		known = append(known, string(one))
	}
	if near := text.Near(string(kind), known); len(near) > 0 {
		known = near
	}
	return "", fmt.Errorf("a kind of wait, such as %s", strings.Join(known, ", "))
}

// ParseOrigin reads an origin, or the sort of one.
func ParseOrigin(given string) (string, error) {
	sort, rest, _ := strings.Cut(given, ":")
	if sort = strings.ToLower(sort); !slices.Contains([]string{"", "api", "rule", "alert"}, sort) {
		return "", errors.New("api, rule, rule:NAME or alert")
	}
	return strings.TrimSuffix(sort+":"+rest, ":"), nil
}

// Selects reports whether the filters of a query let an entry through.
func Selects(q client.Query, e *client.Entry) bool {
	return allows(q.PID, e.Subject.PID) && allows(q.Name, e.Name) && allows(q.Kind, e.Kind) &&
		(allows(q.Unit, e.Unit) || q.Unit+".service" == e.Unit) &&
		allows(q.Subject, e.Subject.Kind) && allows(q.Completeness, e.Completeness) &&
		(allows(q.Origin, e.Origin) || strings.HasPrefix(e.Origin, q.Origin+":") || strings.HasPrefix(e.Origin, q.Origin+"@")) &&
		strings.HasPrefix(e.ID, q.IDPrefix) && !e.StoredAt.Before(q.Since) && (q.Until.IsZero() || !e.StoredAt.After(q.Until))
}

func allows[T comparable](filter, value T) bool {
	var unset T
	return filter == unset || filter == value
}
