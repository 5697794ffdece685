package evidence

import (
	"crypto/ed25519"
	"encoding/base64"
	"errors"
	"strings"
	"sync"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/procwitness/procwitness/internal/keys"
	"github.com/procwitness/procwitness/internal/text"
)

// ID returns the hex of the bundle's digest, or "" if the bundle is raw.
func (b *Bundle) ID() string {
	if b.Seal == nil {
		return ""
	}
	return strings.TrimPrefix(b.Seal.Digest, digestPrefix)
}

// Seal checks every rule, fills in the derived fields of b and b.Seal, and returns the sealed bundle
// as one line of JSON that ends in a newline. It signs with key unless that is nil. The same bundle
// and key always give the same bytes. If rules are broken the error is a *Refusal.
func (c *Contract) Seal(b *Bundle, key ed25519.PrivateKey) ([]byte, error) {
	tame(b)
	return c.seal(b, nil, SealOptions{Key: key})
}

// SealOptions are the optional inputs of SealJSON.
type SealOptions struct {
	Key ed25519.PrivateKey // signs the bundle
	Dir string             // holds its file: artifacts; without it they are refused
}

// SealJSON is Seal for a raw bundle as text. Its violations carry line numbers.
func (c *Contract) SealJSON(raw []byte, opts SealOptions) (*Bundle, []byte, error) {
	b, doc, err := parse(raw, rawSpellings())
	if err != nil {
		return nil, nil, err
	}
	sealed, err := c.seal(b, doc, opts)
	if err != nil {
		return nil, nil, err
	}
	return b, sealed, nil
}

func (c *Contract) seal(b *Bundle, doc []byte, opts SealOptions) ([]byte, error) {
	if opts.Key != nil && len(opts.Key) != ed25519.PrivateKeySize {
		return nil, errors.New("the signing key is not an Ed25519 private key")
	}
	k := checker{c: c, b: b, dir: opts.Dir, sealing: true}
	if b.Seal != nil {
		k.add("seal.present", at("seal"), "the bundle is already sealed", "never edit a sealed bundle: change the raw one and seal that")
		return nil, k.refusal(doc)
	}
	c.derive(b)
	k.run()
	contradicted := c.contradictions(b).found
	for _, v := range contradicted.Violations {
		k.add(v.Rule, pointer(v.Pointer), v.Message, v.Remedy)
	}
	k.found.Omitted += contradicted.Omitted
	if err := k.refusal(doc); err != nil {
		return nil, err
	}
	k.storeByDigest()
	return c.stamp(b, opts.Key)
}

// derive fills in what b leaves out. What b states is left for the rules to judge.
func (c *Contract) derive(b *Bundle) {
	if b.Schema == "" {
		b.Schema = BundleSchema
	}
	b.Programme = c.programmeOf(b)
	if b.Universe.SelectorSHA256 == "" {
		b.Universe.SelectorSHA256 = hexSHA256([]byte(b.Universe.Selector))
	}
	if len(b.Universe.CoverageSurfaces) == 0 {
		b.Universe.CoverageSurfaces = c.Coverage(b.Subject.Kind)
	}
	if b.Completeness == "" {
		b.Completeness = c.Completeness(b)
	}
	for i := range b.Claims {
		if b.Claims[i].State == "" {
			b.Claims[i].State = Open
		}
	}
	for i := range b.Surfaces {
		// Equal facts give equal bytes, however they were spaced or ordered.
		if s := &b.Surfaces[i]; s.Facts.Kind() == 'n' {
			s.Facts = nil
		} else if facts := s.Facts.Clone(); len(facts) > 0 && facts.Canonicalize(jsontext.AllowInvalidUTF8(true)) == nil {
			s.Facts = facts
		}
	}
	toUTC(b)
}

func toUTC(b *Bundle) { eachTime(b, func(_ pointer, t *time.Time) { *t = t.UTC() }) }

// tame mends, without loss, what a target or its host could put into a program's bundle to keep it
// from being sealed. An author of JSON gets a violation instead.
func tame(b *Bundle) {
	for i := range b.Surfaces {
		b.Surfaces[i].Facts = quoteInexact(b.Surfaces[i].Facts)
	}
	if b.Collector == nil {
		return
	}
	for i := range b.Unknowns {
		// A path with question marks does not make a second question.
		q := &b.Unknowns[i].Question
		*q = strings.Replace(*q, "?", `\x3f`, max(strings.Count(*q, "?")-1, 0))
	}
	if b.FinishedAt.Round(0).Before(b.StartedAt) && !b.FinishedAt.Before(b.StartedAt) {
		// The wall clock stepped back during the collection; the monotonic one still has the duration.
		b.StartedAt = b.FinishedAt.Add(-b.FinishedAt.Sub(b.StartedAt))
	}
}

// stamp adds the seal to b, whether or not b keeps the rules.
func (c *Contract) stamp(b *Bundle, key ed25519.PrivateKey) ([]byte, error) {
	encoded, err := encodeToSeal(b)
	if err != nil {
		return nil, err
	}
	seal := &Seal{ContractSHA256: c.digest}
	if key != nil {
		seal.PublicKey = new(string(keys.PublicPEM(ed25519.PublicKey(key[ed25519.SeedSize:]))))
	}
	covered, err := seal.covered()
	if err != nil {
		return nil, err
	}
	var hashing sync.WaitGroup
	hashing.Go(func() { seal.Digest = encoded.digest(covered) })
	body := encoded.body()
	err = c.limits().check(body)
	if hashing.Wait(); err != nil {
		return nil, err
	}
	if key != nil {
		seal.Signature = new(base64.StdEncoding.EncodeToString(ed25519.Sign(key, []byte(seal.Digest))))
	}
	whole, err := json.Marshal(seal)
	if err != nil {
		return nil, err
	}
	sealed := text.SafeJSON(append(withSeal(body, whole), '\n'))
	if err := c.limits().checkSize(sealed); err != nil {
		return nil, err
	}
	b.Seal = seal
	return sealed, nil
}

// covered returns the part of the seal that its digest covers.
func (s *Seal) covered() ([]byte, error) {
	return json.Marshal(struct {
		ContractSHA256 string  `json:"contract_sha256"`
		PublicKey      *string `json:"public_key"`
	}{s.ContractSHA256, s.PublicKey})
}

// Marshal returns b without its seal, as one line of JSON that ends in a newline. It checks no rule.
func Marshal(b *Bundle) ([]byte, error) {
	tame(b)
	toUTC(b)
	raw := *b
	raw.Seal = nil
	if raw.Schema == "" {
		raw.Schema = BundleSchema
	}
	body, err := encode(&raw)
	if err != nil {
		return nil, err
	}
	return text.SafeJSON(append(body, '\n')), nil
}
