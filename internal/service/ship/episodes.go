package ship

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"path"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/service/episode"
	"github.com/procwitness/procwitness/internal/text"
)

const episodeSchema = "procwitness.episode/1"

// episodeRow is one revision of an episode; docs/operating/fleet.md has its view.
type episodeRow struct {
	Schema      string     `json:"schema"`
	ID          string     `json:"id"`
	Revision    int        `json:"revision"`
	Host        string     `json:"host"`
	BootID      *string    `json:"boot_id"`
	Kind        *string    `json:"kind"`
	Summary     *string    `json:"summary"`
	Cycle       bool       `json:"cycle"`
	BeganAt     time.Time  `json:"began_at"`
	LastSeenAt  time.Time  `json:"last_seen_at"`
	EndedAt     *time.Time `json:"ended_at"`
	Ending      *string    `json:"ending"`
	Waiters     int        `json:"waiters"`
	WaiterPID   *int       `json:"waiter_pid"`
	WaiterName  *string    `json:"waiter_name"`
	WaiterUnit  *string    `json:"waiter_unit"`
	Culprits    int        `json:"culprits"`
	CulpritPID  *int       `json:"culprit_pid"`
	CulpritName *string    `json:"culprit_name"`
	CulpritUnit *string    `json:"culprit_unit"`
	Bundles     []string   `json:"bundles"`
	waiterColumns
	culpritColumns
}

func newEpisodeRow(v *episode.Version) episodeRow {
	e := &v.Episode
	r := episodeRow{
		Schema: episodeSchema, ID: e.ID, Revision: v.Revision, Host: text.Printable(e.Host), BootID: column(e.BootID),
		Kind: column(e.Kind), Summary: column(e.Summary), Cycle: e.Cycle, BeganAt: e.BeganAt, LastSeenAt: e.LastSeenAt,
		Ending: column(e.End), Waiters: e.WaiterCount, Culprits: len(e.Culprits), Bundles: e.Bundles,
	}
	if !e.Open {
		r.EndedAt = &e.EndedAt
	}
	columns := func(p evidence.Party) (*int, *string, *string) { return orNull(p.PID), column(p.Name), column(p.Unit) }
	r.WaiterPID, r.WaiterName, r.WaiterUnit = columns(e.Waiters[0])
	r.waiterColumns = waiterColumnsOf(e.Waiters[0])
	if len(e.Culprits) == 1 {
		r.culpritColumns = culpritColumnsOf(e.Culprits[0])
		r.CulpritPID, r.CulpritName, r.CulpritUnit = columns(e.Culprits[0])
	}
	return r
}

// RunEpisodes ships each episode when it begins, is captured and ends, until ctx ends. It runs beside Run, so that a
// backlog of bundles does not hold back the news of a hang.
func RunEpisodes(ctx context.Context, c Config, o Options, history *episode.History) {
	s := &shipper{Options: o, config: c}
	for pause := firstPause; ctx.Err() == nil; {
		version, changed := history.Unshipped(c.destination())
		var again <-chan time.Time
		if version != nil {
			err := s.sendEpisode(ctx, version)
			if ctx.Err() != nil {
				return
			}
			if err == nil {
				history.Shipped(c.destination(), version)
				pause, s.warnedAt = firstPause, time.Time{}
				s.Metrics.episodes.Inc()
				s.Metrics.episodeFailure.Store(nil)
				continue
			}
			s.warn(err)
			s.Metrics.episodeFailure.Store(new(errors.New(loggable(err))))
			again, pause = time.After(pause/2+rand.N(pause/2)), min(2*pause, longestPause)
		}
		select {
		case <-changed:
		case <-again:
		case <-ctx.Done():
		}
	}
}

// sendEpisode puts each revision under a key of its own, as a host may only create objects.
func (s *shipper) sendEpisode(ctx context.Context, v *episode.Version) error {
	data, err := json.Marshal(newEpisodeRow(v))
	if err != nil {
		return err
	}
	bucket, err := connect(s.config)
	if err != nil {
		return err
	}
	defer bucket.close()
	e := &v.Episode
	name := fmt.Sprintf("%s-%d.json", e.ID, v.Revision)
	return s.create(ctx, bucket, path.Join(s.config.prefix(), "episodes", partition(e.BeganAt, e.Host), name), append(data, '\n'))
}
