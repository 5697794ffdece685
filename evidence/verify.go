package evidence

import (
	"bytes"
	"crypto/ed25519"
	"encoding/base64"
	"slices"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/procwitness/procwitness/internal/keys"
)

// VerifyOptions are what a receiver demands of a bundle. The zero value demands that it is intact
// and keeps the built-in contract that it was sealed with.
type VerifyOptions struct {
	Contract *Contract           // the bundle must have been sealed with it
	Trust    []ed25519.PublicKey // one of these must have signed it
	MaxAge   time.Duration       // since finished_at
	Now      time.Time           // for MaxAge; by default the present
	Dir      string              // holds the bundle's file: artifacts; without it they are refused
	Linked   []*Bundle           // verified bundles; it must link to each, by digest and by subject
}

// Verify checks a sealed bundle's digest, signature, contract, artifacts and every rule. The error
// is a *Refusal with all that is wrong.
func Verify(data []byte, opts VerifyOptions) (*Bundle, error) {
	b, doc, err := parse(data)
	if err != nil {
		return nil, err
	}
	k := checker{b: b, dir: opts.Dir}
	if b.Seal == nil {
		k.add("seal.missing", at("seal"), "the bundle is not sealed", "run 'procwitness seal' on it")
		return nil, k.refusal(nil)
	}
	if err := k.digest(doc); err != nil {
		return nil, err
	}
	k.signature(opts.Trust)
	if k.c = contractOf(b, opts.Contract); k.c == nil {
		k.add("seal.contract", at("seal", "contract_sha256"), "the bundle was sealed with another contract, "+quote(b.Seal.ContractSHA256),
			"pass that contract with --contract; without the flag, every built-in contract of this version is tried")
		return nil, k.refusal(doc)
	}
	if l := k.c.limits(); l.MaxBytes < MaxBytes || l.MaxDepth < maxDepth {
		if err := l.check(doc); err != nil {
			return nil, err
		}
	}
	k.run()
	k.age(opts)
	k.linked(opts.Linked)
	if err := k.refusal(doc); err != nil {
		return nil, err
	}
	return b, nil
}

// contractOf returns the contract that sealed b: given if there is one, or else a built-in one. It
// returns nil if that is not the one.
func contractOf(b *Bundle, given *Contract) *Contract {
	if given != nil {
		return pick(given.digest == b.Seal.ContractSHA256, given, nil)
	}
	return findReleased(b.Seal.ContractSHA256, BuiltinContract())
}

// findReleased reads the earlier contracts only if the current one is not the one wanted.
func findReleased(digest string, current *Contract) *Contract {
	if current.digest == digest {
		return current
	}
	for _, c := range everyReleased() {
		if c.digest == digest {
			return c
		}
	}
	return nil
}

// digest hashes the text that was given and not the decoded bundle, which would hide a change
// between values that decode alike, such as null and [].
func (k *checker) digest(doc []byte) error {
	start, end, err := findSeal(doc)
	if err != nil {
		return err
	}
	var members map[string]jsontext.Value
	if err := json.Unmarshal(doc[start:end], &members); err != nil {
		return err
	}
	if _, ok := members["signature"]; !ok {
		k.add("seal.signature", at("seal", "signature"), "the field is missing", "get an intact copy; an unsigned bundle has null here")
	}
	delete(members, "digest")
	delete(members, "signature")
	covered, err := json.Marshal(members)
	if err != nil {
		return err
	}
	if sum := hexSHA256(canonical(slices.Concat(doc[:start], covered, doc[end:]))); k.b.Seal.Digest != digestPrefix+sum {
		k.add("seal.digest", at("seal", "digest"), "the bundle was changed after it was sealed: it now hashes to "+digestPrefix+sum,
			"get an intact copy, or change the raw bundle and seal that")
	}
	return nil
}

// findSeal returns where the value of the top-level "seal" starts and ends.
func findSeal(doc []byte) (start, end int, err error) {
	dec := jsontext.NewDecoder(bytes.NewBuffer(doc), jsontext.AllowDuplicateNames(true)) // parse has refused them
	if _, err := dec.ReadToken(); err != nil {
		return 0, 0, err
	}
	for {
		name, err := dec.ReadToken()
		if err != nil {
			return 0, 0, err
		}
		found := name.String() == "seal"
		value, err := dec.ReadValue()
		if end = int(dec.InputOffset()); found || err != nil {
			return end - len(value), end, err
		}
	}
}

func (k *checker) signature(trust []ed25519.PublicKey) {
	const intact = "get an intact copy"
	seal := k.b.Seal
	if seal.PublicKey == nil {
		if seal.Signature != nil {
			k.add("seal.signature", at("seal", "signature"), "there is a signature but no public key", intact)
		} else if len(trust) > 0 {
			k.add("seal.trust", at("seal", "public_key"), "the bundle is not signed", "ask for one that was sealed with --sign")
		}
		return
	}
	signers, err := keys.ParsePublic([]byte(*seal.PublicKey))
	if err != nil || len(signers) != 1 {
		k.add("seal.signature", at("seal", "public_key"), "this is not one Ed25519 public key in PEM", intact)
		return
	}
	// Only one spelling is a signature: the decoder alone would pass over line breaks and spare bits.
	stated := valueOf(seal.Signature)
	signature, _ := base64.StdEncoding.DecodeString(stated)
	if base64.StdEncoding.EncodeToString(signature) != stated || !ed25519.Verify(signers[0], []byte(seal.Digest), signature) {
		k.add("seal.signature", at("seal", "signature"), "the signature is missing, or is not that key's signature of the digest", intact)
	}
	if len(trust) > 0 && !slices.ContainsFunc(trust, func(key ed25519.PublicKey) bool { return key.Equal(signers[0]) }) {
		k.add("seal.trust", at("seal", "public_key"), "the signer is not a trusted key", "check where the bundle came from, and which key you trust")
	}
}

func (k *checker) age(opts VerifyOptions) {
	if opts.MaxAge == 0 {
		return
	}
	switch age := orNow(opts.Now).Sub(k.b.FinishedAt); {
	case age > opts.MaxAge:
		k.add("seal.age", at("finished_at"), "the evidence is "+age.Round(time.Millisecond).String()+" old, and "+opts.MaxAge.String()+" is allowed", "collect again")
	case age < -k.c.limits().skew():
		k.add("seal.age", at("finished_at"), "the evidence is dated "+age.Abs().Round(time.Second).String()+" in the future", "check both clocks")
	}
}

func (k *checker) linked(others []*Bundle) {
	for _, other := range others {
		digest, found := valueOf(other.Seal).Digest, false
		for i, link := range k.b.Links {
			if link.Digest != digest {
				continue
			}
			if found = true; !link.Subject.Equal(other.Subject) {
				k.add("link.target", at("links", i, "subject"), "the linked bundle is about "+quote(other.Subject.String()), "copy the subject from the linked bundle")
			}
		}
		if !found {
			k.add("link.target", at("links"), "no link has the digest "+quote(digest), "check that these are the bundles that belong together")
		}
	}
}

func orNow(t time.Time) time.Time {
	if t.IsZero() {
		return time.Now()
	}
	return t
}
