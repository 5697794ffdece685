package store

import (
	"crypto/ed25519"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"time"

	"github.com/procwitness/procwitness/internal/keys"
)

// retiredKeyFile names a public key that host.pub once held, by its first bytes.
const retiredKeyFile = "host-%x.pub"

// Key returns the host key, or nil while the disk has not given or taken one.
func (s *Store) Key() ed25519.PrivateKey {
	s.awaitLoad()
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.key
}

// PublicKeys returns every key that has signed for this store, the current one first.
func (s *Store) PublicKeys() []ed25519.PublicKey {
	s.awaitLoad()
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.publicKeys)
}

// readKeys takes what the disk has, and writes nothing. A key in memory outlasts damage to its file.
func (s *Store) readKeys() error {
	key, err := keys.LoadPrivate(filepath.Join(s.dir, keyFile))
	known := slices.Clone(s.publicKeys)
	if len(known) == 0 {
		names, _ := fs.Glob(s.files(), "host*.pub") // the pattern is well-formed
		for _, name := range names {
			found, _ := keys.LoadPublic(filepath.Join(s.dir, name)) // a damaged file has nothing to keep
			known = append(known, found...)
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if err == nil {
		s.key, known = key, slices.Insert(known, 0, public(key))
	}
	s.publicKeys = nil
	for _, k := range known {
		if !holds(s.publicKeys, k) {
			s.publicKeys = append(s.publicKeys, k)
		}
	}
	return err
}

// repairKeys needs the lock. Its failure stops no bundle, so it is reported apart.
func (s *Store) repairKeys() {
	err := s.readKeys()
	if errors.Is(err, fs.ErrNotExist) {
		err = s.writeKey()
	} else if err != nil {
		err = fmt.Errorf("%w; restore the file, or remove it", err)
	}
	if err == nil {
		err = s.writePublicKeys()
	}
	s.mu.Lock()
	was := s.stats.KeyErr
	s.stats.KeyErr = err
	s.mu.Unlock()
	if err != nil && was == nil {
		s.log.Error("the host key is not in order", "error", err, "bundles_are_signed", s.key != nil)
	}
}

// writeKey puts back the key in memory, or makes one. Nothing is signed with a new key before it is on disk.
func (s *Store) writeKey() (err error) {
	path, key := filepath.Join(s.dir, keyFile), s.key
	if key == nil {
		if _, key, err = ed25519.GenerateKey(nil); err != nil {
			return err
		}
	}
	// A link may lead to a disk that is not mounted yet.
	if _, err := fs.Lstat(s.files(), keyFile); err == nil {
		return fmt.Errorf("%s is a link to a file that does not exist", path)
	}
	if err := s.writeFile(path, keys.PrivatePEM(key)); err != nil {
		return err
	}
	if s.key != nil {
		s.log.Warn("the host key was deleted, and has been written again", "file", path)
	} else if len(s.records) > 0 && len(s.publicKeys) == 0 {
		s.keyChanged()
	}
	return s.readKeys()
}

// writePublicKeys gives each old key a file of its own before host.pub changes.
func (s *Store) writePublicKeys() error {
	for _, old := range s.publicKeys[1:] {
		if _, err := s.ensurePublicKey(fmt.Sprintf(retiredKeyFile, old[:8]), old); err != nil {
			return err
		}
	}
	replaced, err := s.ensurePublicKey(publicKeyFile, s.publicKeys[0])
	if replaced {
		s.keyChanged()
	}
	return err
}

func (s *Store) ensurePublicKey(name string, key ed25519.PublicKey) (replaced bool, err error) {
	path := filepath.Join(s.dir, name)
	had, _ := keys.LoadPublic(path) // a damaged file is written again
	if holds(had, key) {
		return false, nil
	}
	err = s.writeFile(path, keys.PublicPEM(key))
	return err == nil && len(had) > 0, err
}

func (s *Store) keyChanged() {
	s.log.Error("the host key has changed: those who verify with --trust need the new host.pub", "directory", s.dir)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stats.KeyChangedAt = time.Now()
}

func public(key ed25519.PrivateKey) ed25519.PublicKey { return key.Public().(ed25519.PublicKey) }

func holds(list []ed25519.PublicKey, key ed25519.PublicKey) bool {
	return slices.ContainsFunc(list, func(k ed25519.PublicKey) bool { return k.Equal(key) })
}
