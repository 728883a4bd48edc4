// Package keys derives every key that a server needs from its one master secret,
// which is kept outside the database.
package keys

import (
	"bytes"
	"context"
	"crypto/aes"
	"crypto/cipher"
	"crypto/ed25519"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"errors"

	"patchbay/store"
)

// MinSecretLength is the fewest characters in a secret that a person chooses.
const MinSecretLength = 32

// NewSecret returns 256 random bits in hex.
func NewSecret() string {
	secret := make([]byte, 32)
	rand.Read(secret)
	return hex.EncodeToString(secret)
}

// Ring holds the keys.
type Ring struct {
	master     []byte
	sealer     cipher.AEAD
	pseudonyms []byte
}

// NewRing derives the keys from master.
func NewRing(master string) (*Ring, error) {
	r := &Ring{master: []byte(master)}
	r.pseudonyms = r.derive("pseudonyms")
	block, err := aes.NewCipher(r.derive("sealing"))
	if err != nil {
		return nil, err
	}
	r.sealer, err = cipher.NewGCMWithRandomNonce(block)
	return r, err
}

func (r *Ring) derive(purpose string) []byte { return MAC(r.master, []byte("patchbay/"+purpose)) }

// MAC is HMAC-SHA256 over the parts, joined.
func MAC(key []byte, parts ...[]byte) []byte {
	mac := hmac.New(sha256.New, key)
	for _, part := range parts {
		mac.Write(part)
	}
	return mac.Sum(nil)
}

// SessionKey signs sessions, unless the operator has chosen a key for that.
func (r *Ring) SessionKey() []byte { return r.derive("sessions") }

// CardKey signs agents' cards.
func (r *Ring) CardKey() ed25519.PrivateKey { return ed25519.NewKeyFromSeed(r.derive("cards")) }

// Sign returns a MAC, under a key that serves only this purpose.
func (r *Ring) Sign(purpose string, message []byte) []byte { return MAC(r.derive(purpose), message) }

// Seal encrypts a secret for one record; it will not open for another.
func (r *Ring) Seal(record store.ID, secret []byte) []byte {
	return r.sealer.Seal(nil, nil, secret, record[:])
}

// Open decrypts what Seal made.
func (r *Ring) Open(record store.ID, sealed []byte) ([]byte, error) {
	return r.sealer.Open(nil, nil, sealed, record[:])
}

// Pseudonym lets an agent recognise a returning user. It does not reveal who that
// is, and two agents cannot match theirs.
func (r *Ring) Pseudonym(user, agent store.ID) string {
	return "ps1_" + base64.RawURLEncoding.EncodeToString(MAC(r.pseudonyms, user[:], agent[:]))
}

// ErrWrongKey means that the database was made with another master secret.
var ErrWrongKey = errors.New("the database was made with another secret key")

// Bind ties a new database to this ring, checks that an old one is tied to it, and
// returns the database's id. With replace, it rebinds one that is not, at the cost
// of the secrets sealed there.
func (r *Ring) Bind(ctx context.Context, db *store.Store, replace bool) (store.ID, error) {
	check := r.derive("check")
	instance, err := db.Instance(ctx)
	switch {
	case errors.Is(err, store.ErrNotFound):
		instance = &store.Instance{ID: store.NewID()}
	case err != nil:
		return store.ID{}, err
	case bytes.Equal(instance.KeyCheck, check):
		return instance.ID, nil
	case !replace:
		return store.ID{}, ErrWrongKey
	}
	instance.KeyCheck = check
	return instance.ID, db.SetInstance(instance)
}
