package store

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sort"
	"strconv"
	"strings"

	"github.com/procwitness/procwitness/client"
)

// Page is one part of a listing. Its Removed field is how a reader learns that retention overtook it.
type Page = client.Page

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
	for _, r := range s.records[sort.Search(len(s.records), func(i int) bool { return s.records[i].Seq > after }):] {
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

// Get returns the exact bytes that were put.
func (s *Store) Get(ctx context.Context, id string) ([]byte, error) {
	if !isHex(id, idLength) {
		return nil, ErrBadID
	}
	s.awaitLoad()
	s.mu.Lock()
	r, err := s.byID[id], s.unloaded()
	s.mu.Unlock()
	if err != nil {
		return nil, err
	}
	if r == nil {
		return nil, ErrNotFound
	}
	file, err := s.readFile(ctx, s.path(id))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, ErrNotFound
	}
	if err != nil {
		return nil, err
	}
	data, err := decompress(file, r.Entry.Bytes)
	if err != nil {
		return nil, fmt.Errorf("%s is damaged: %w", s.path(id), err)
	}
	return data, nil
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

// position turns a cursor into a sequence number. It needs mu, as do cursor and entry.
func (s *Store) position(cursor string) (after uint64, reset bool, err error) {
	id, number, _ := strings.Cut(cursor, "-")
	after, err = strconv.ParseUint(number, 10, 64)
	if cursor != "" && cursor != "now" && (err != nil || !isHex(id, storeIDLength)) {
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
	return after, false, nil
}

func (s *Store) cursor(seq uint64) string { return s.id + "-" + strconv.FormatUint(seq, 10) }

func (s *Store) entry(r *record) Entry {
	e := r.Entry
	e.Cursor = s.cursor(r.Seq)
	return e
}

func isHex(s string, length int) bool {
	return len(s) == length && strings.Trim(s, "0123456789abcdef") == ""
}
