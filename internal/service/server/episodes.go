package server

import (
	"net/http"
	"strings"
	"time"

	"github.com/procwitness/procwitness/client"
)

func (s *Server) episodes(x *exchange) error {
	var since, until time.Time
	err := readQuery(x.URL.RawQuery, map[string]func(string) error{"since": moment(&since), "until": moment(&until)})
	if err != nil {
		return refuse(http.StatusBadRequest, "%v", err)
	}
	if !until.IsZero() && until.Before(since) {
		return refuse(http.StatusBadRequest, "until is before since")
	}
	if err := x.enter(s.listings, 1); err != nil {
		return err
	}
	s.History.AwaitLoad()
	files := s.History.Condition()
	answer := client.History{Episodes: s.History.List(since, until)}
	if !files.Loaded {
		answer.Problems = append(answer.Problems, "the episodes of earlier runs have not been read")
	}
	if !files.LostAt.IsZero() {
		answer.Problems = append(answer.Problems, "some episodes are missing, as their files were damaged")
	}
	for _, err := range []error{files.Err, s.Blind()} {
		if err != nil {
			answer.Problems = append(answer.Problems, strings.ToValidUTF8(err.Error(), "?"))
		}
	}
	return sendJSON(x, answer)
}
