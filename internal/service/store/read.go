package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"
)

// Page is one part of a listing.
type Page struct {
	Bundles []Entry
	Next    string // the cursor to go on from
	More    bool
	Removed uint64 // bundles between the query's cursor and Next that the store no longer has
	Reset   bool   // the query's cursor is not of this store as it is now, so the listing began at the start
}

// Query selects entries.
type Query struct {
	After string            // a cursor; "" for the start of the store, "now" for its end
	Limit int               // zero for no limit
	Match func(*Entry) bool // nil for all; it runs under the store's lock
}

// List returns entries in the order stored. It reads only memory.
func (s *Store) List(q Query) (Page, error) {
	s.awaitLoad()
	s.mu.Lock()
	defer s.mu.Unlock()
	after, reset, err := s.position(q.After)
	if err != nil {
		return Page{}, err
	}
	page := Page{Reset: reset}
	end, seen := s.last, uint64(0)
	first, _ := s.find(after + 1)
	for _, r := range s.records[first:] {
		if q.Match == nil || q.Match(&r.Entry) {
			if page.More = q.Limit > 0 && len(page.Bundles) == q.Limit; page.More {
				end = r.Seq - 1
				break
			}
			page.Bundles = append(page.Bundles, s.entry(r))
		}
		seen++
	}
	page.Next = s.cursor(end)
	if q.After != "" && !reset {
		// Sequence numbers are consecutive, so every gap is a bundle that has gone.
		page.Removed = end - after - seen
	}
	return page, nil
}

// Wait returns nil as soon as a listing after the cursor would move on, or else the error of ctx.
// It also waits for a store that is not loaded yet.
func (s *Store) Wait(ctx context.Context, cursor string) error {
	for {
		s.mu.Lock()
		after, reset, err := s.position(cursor)
		moved, grown := reset || after < s.last, s.grown
		if cursor == "now" && err == nil {
			cursor = s.cursor(after)
		}
		s.mu.Unlock()
		if errors.Is(err, ErrBadCursor) || (err == nil && moved) {
			return err
		}
		select {
		case <-grown:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// Has reports whether a bundle is in the index.
func (s *Store) Has(id string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.byID[id] != nil
}

// Get returns what was stored, checked against its checksum.
func (s *Store) Get(ctx context.Context, id string) (Packed, error) {
	if !isHex(id, idLength) {
		return Packed{}, ErrBadID
	}
	s.awaitLoad()
	s.mu.Lock()
	r, err := s.byID[id], s.unloaded()
	s.mu.Unlock()
	if r == nil {
		return Packed{}, cmp.Or(err, ErrNotFound)
	}
	file, err := s.readFile(ctx, s.path(id))
	if errors.Is(err, fs.ErrNotExist) {
		s.reportUnreadable(id)
		return Packed{}, ErrNotFound
	}
	if err != nil {
		return Packed{}, err
	}
	bundle := Packed{file, r.Entry.Bytes}
	if _, err := bundle.WriteTo(io.Discard); err != nil {
		s.reportUnreadable(id)
		return Packed{}, fmt.Errorf("%w: %s: %w", ErrDamaged, s.path(id), err)
	}
	return bundle, nil
}

// reportUnreadable does not wait for a busy writer: the next reader reports the bundle again.
func (s *Store) reportUnreadable(id string) {
	select {
	case s.unreadable <- id:
	default:
	}
}

// readFile leaves at most maxReaders goroutines behind on a dead disk.
func (s *Store) readFile(ctx context.Context, path string) ([]byte, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, s.deadline, s.stalled())
	defer cancel()
	select {
	case s.readers <- struct{}{}:
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	var data []byte
	done := make(chan error, 1)
	go func() {
		defer func() { <-s.readers }()
		var err error
		data, err = os.ReadFile(path)
		done <- err
	}()
	select {
	case err := <-done:
		return data, err
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// position turns a cursor into a sequence number. It needs mu, as do the functions below it.
func (s *Store) position(cursor string) (after uint64, reset bool, err error) {
	id, number, _ := strings.Cut(cursor, "-")
	number, mark, _ := strings.Cut(number, "-")
	after, err = strconv.ParseUint(number, 10, 64)
	if cursor != "" && cursor != "now" && (err != nil || !isHex(id, storeIDLength) || len(mark) > markLength) {
		return 0, false, ErrBadCursor
	}
	switch err := s.unloaded(); {
	case err != nil:
		return 0, false, err
	case cursor == "":
		return 0, false, nil
	case cursor == "now":
		return s.last, false, nil
	case id != s.id || after > s.last:
		return 0, true, nil
	}
	if i, ok := s.find(after); ok && s.records[i].Mark != mark {
		return 0, true, nil
	}
	return after, false, nil
}

func (s *Store) find(seq uint64) (int, bool) {
	return slices.BinarySearchFunc(s.records, seq, func(r *record, seq uint64) int { return cmp.Compare(r.Seq, seq) })
}

func (s *Store) cursor(seq uint64) string {
	cursor := s.id + "-" + strconv.FormatUint(seq, 10)
	if i, ok := s.find(seq); ok && s.records[i].Mark != "" {
		return cursor + "-" + s.records[i].Mark
	}
	return cursor
}

func (s *Store) entry(r *record) Entry {
	e := r.Entry
	e.Cursor = s.cursor(r.Seq)
	return e
}

func isHex(s string, length int) bool {
	return len(s) == length && strings.Trim(s, "0123456789abcdef") == ""
}
