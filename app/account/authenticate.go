package account

import (
	"cmp"
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"strings"
	"sync/atomic"
	"time"

	"patchbay/app/access"
	"patchbay/app/fault"
	"patchbay/store"
)

// touchEvery spares the disk a write for each use of a token.
const touchEvery = 5 * time.Minute

type secretHash [sha256.Size]byte

func hashSecret(secret string) secretHash { return sha256.Sum256([]byte(secret)) }

// SameSecret compares two secrets in constant time.
func SameSecret(a, b string) bool {
	hashA, hashB := hashSecret(a), hashSecret(b)
	return subtle.ConstantTimeCompare(hashA[:], hashB[:]) == 1
}

// credential is a stored token, usable or not, with its user.
type credential struct {
	access.Principal
	lastUsed atomic.Int64
}

func (s *Service) loadCredential(ctx context.Context, hash secretHash) (*credential, error) {
	token := &store.Token{Kind: store.UserToken, UserID: s.operatorID, Grants: []store.Grant{{Permission: access.Admin}}}
	var err error
	if hash != hashSecret(s.operatorSecret) {
		if token, err = s.db.TokenByHash(ctx, hash[:]); err != nil {
			return nil, err
		}
	}
	user, err := s.users.Get(ctx, token.UserID)
	found := &credential{Principal: access.Principal{User: user, Token: token}}
	found.lastUsed.Store(int64(token.LastUsedAt))
	return found, err
}

// Authenticate finds who holds a session or User Token. Source names the client, to throttle guessing.
func (s *Service) Authenticate(ctx context.Context, secret, source string) (*access.Principal, error) {
	if secret == "" {
		return nil, fault.Unauthorized.New("this needs a credential; send it as Authorization: Bearer <token>")
	}
	if looksLikeSession(secret) {
		return s.authenticateSession(ctx, secret, source)
	}
	found, err := s.shownCredential(ctx, secret, store.UserToken, source)
	if err != nil {
		return nil, err
	}
	s.touch(found)
	return &found.Principal, nil
}

func looksLikeSession(secret string) bool {
	return strings.HasPrefix(secret, "eyJ") && strings.Count(secret, ".") == 2
}

// shownCredential is usableCredential for a secret that a client offers as its own, and may be guessing at.
func (s *Service) shownCredential(ctx context.Context, secret, kind, source string) (*credential, error) {
	found, err := s.usableCredential(ctx, secret, kind)
	if errors.Is(err, store.ErrNotFound) {
		return nil, s.RefuseUnknown(source)
	}
	return found, err
}

// usableCredential returns store.ErrNotFound for a secret that was never issued.
func (s *Service) usableCredential(ctx context.Context, secret, kind string) (*credential, error) {
	found, err := s.credentials.Get(ctx, hashSecret(secret))
	switch {
	case err != nil:
		return nil, err
	case found.Token.Kind != kind:
		return nil, fault.Unauthorized.New("this needs a token of the %s kind, and that one is of the %s kind", kind, found.Token.Kind)
	}
	return found, s.checkUsable(&found.Principal)
}

func (s *Service) checkUsable(holder *access.Principal) error {
	switch {
	case holder.Token.RevokedAt != 0:
		return fault.Unauthorized.New("the token has been revoked; make a new one")
	case !holder.Token.Usable(s.now()):
		return fault.Unauthorized.New("the token has expired; make a new one")
	}
	return requireEnabled(holder.User)
}

func requireEnabled(user *store.User) error {
	if user.DisabledAt != 0 {
		return fault.Unauthorized.New("the account is disabled; ask an admin")
	}
	return nil
}

// RefuseUnknown returns the error for a secret that was never issued. Only those
// are throttled, so a valid token passes however much its neighbours guess.
func (s *Service) RefuseUnknown(source string) error {
	return cmp.Or(s.unknownSecrets.Use(source, "unknown credentials from this address"),
		error(fault.Unauthorized.New("the credential is not known to this server; check that it was copied whole")))
}

func (s *Service) touch(used *credential) {
	now, last := s.now(), used.lastUsed.Load()
	if used.Token.ID.IsZero() || now.Std().Sub(store.Time(last).Std()).Abs() < touchEvery {
		return
	}
	if used.lastUsed.CompareAndSwap(last, int64(now)) {
		_ = s.db.TouchToken(used.Token.ID, now) // a full disk must not lock readers out
	}
}

// Introspect returns the holder of a usable User Token, or nil.
func (s *Service) Introspect(ctx context.Context, secret string) (*access.Principal, error) {
	found, err := s.usableCredential(ctx, secret, store.UserToken)
	if fault.NotFound.Is(err) || fault.Unauthorized.Is(err) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	return &found.Principal, nil
}
