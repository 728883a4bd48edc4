package account

import (
	"cmp"
	"context"
	"strings"

	"patchbay/app/access"
	"patchbay/app/audit"
	"patchbay/app/fault"
	"patchbay/app/keys"
	"patchbay/store"
)

const (
	userTokenPrefix  = "ol_user_"
	agentTokenPrefix = "ol_agent_"
	shownPrefix      = 12
)

// Issued is a new token with its secret, which is never available again.
type Issued struct {
	Token  *store.Token
	Secret string
}

func checkTokenName(name string) error { return fault.Length("name", name, 1, 80) }

func setSecret(token *store.Token, secret string) {
	hash := hashSecret(secret)
	token.Hash, token.Prefix = hash[:], secret[:shownPrefix]
	if !strings.HasPrefix(secret, userTokenPrefix) && !strings.HasPrefix(secret, agentTokenPrefix) {
		token.Prefix = secret[:4] // a chosen secret is all secret
	}
}

// issue names the token, gives it a secret, and stores it.
func (s *Service) issue(by audit.Actor, token *store.Token, name, secret string) (*Issued, error) {
	token.ID, token.Name, token.CreatedAt, token.UpdatedAt = store.NewID(), strings.TrimSpace(name), s.now(), s.now()
	if err := checkTokenName(token.Name); err != nil {
		return nil, err
	}
	setSecret(token, secret)
	return &Issued{Token: token, Secret: secret}, s.db.CreateToken(token, s.tokenEvent(by, "token.issued", token))
}

// TokenSpec describes a User Token. In an update, what is left out stays as it is.
type TokenSpec struct {
	Name *string `json:"name,omitzero"`
	Rights
	ExpiresAt store.Time `json:"expires_at,omitzero"`
}

func (s *Service) checkExpiry(expires store.Time) error {
	if expires != 0 && expires <= s.now() {
		return fault.Invalid.New("expires_at must be in the future")
	}
	return nil
}

// IssueUserToken makes a User Token for the caller.
func (s *Service) IssueUserToken(ctx context.Context, p *access.Principal, spec TokenSpec) (*Issued, error) {
	grants, err := spec.Parse()
	if err = cmp.Or(p.RequireAll(access.Session), err, s.checkExpiry(spec.ExpiresAt)); err != nil {
		return nil, err
	}
	if err := s.checkGrantable(ctx, p.User, grants); err != nil {
		return nil, err
	}
	token := &store.Token{Kind: store.UserToken, UserID: p.User.ID, Grants: grants, ExpiresAt: spec.ExpiresAt}
	return s.issue(audit.Caller(p), token, *cmp.Or(spec.Name, new("")), userTokenPrefix+keys.NewSecret())
}

// UserTokens lists the caller's User Tokens.
func (s *Service) UserTokens(ctx context.Context, p *access.Principal, filter store.TokenFilter) (store.List[store.Token], error) {
	if err := p.RequireAll(access.Session); err != nil {
		return store.List[store.Token]{}, err
	}
	filter.Kind, filter.UserID, filter.Now = store.UserToken, p.User.ID, s.now()
	return s.db.Tokens(ctx, filter)
}

// UserToken finds one of the caller's User Tokens.
func (s *Service) UserToken(ctx context.Context, p *access.Principal, id store.ID) (*store.Token, error) {
	if err := p.RequireAll(access.Session); err != nil {
		return nil, err
	}
	return s.ownToken(ctx, p, store.UserToken, id)
}

func (s *Service) ownToken(ctx context.Context, p *access.Principal, kind string, id store.ID) (*store.Token, error) {
	token, err := s.db.Token(ctx, id)
	if err == nil && (token.UserID != p.User.ID || token.Kind != kind) {
		err = store.ErrNotFound
	}
	return token, fault.Missing(err, "token")
}

// editToken makes a change that came through the API.
func (s *Service) editToken(ctx context.Context, id store.ID, event *store.AuditEvent, change func(*store.Token) error) (*store.Token, error) {
	return s.db.UpdateToken(ctx, id, func(token *store.Token) error {
		if token.Declared {
			return fault.Declared("token")
		}
		token.UpdatedAt = s.now()
		return change(token)
	}, event)
}

// NarrowUserToken renames a token or takes rights from it. More rights need a new secret.
func (s *Service) NarrowUserToken(ctx context.Context, p *access.Principal, id store.ID, spec TokenSpec) (*store.Token, error) {
	if _, err := s.UserToken(ctx, p, id); err != nil {
		return nil, err
	}
	grants, err := spec.Parse()
	if err = cmp.Or(err, s.checkExpiry(spec.ExpiresAt)); err != nil {
		return nil, err
	}
	asked := tokenTerms{ExpiresAt: spec.ExpiresAt}
	if spec.given() {
		asked.Grants = grants
	}
	event := audit.Action{Type: "token.narrowed", Subject: id, Changes: asked}.By(audit.Caller(p), s.now())
	return s.editToken(ctx, id, event, func(token *store.Token) error {
		if token.RevokedAt != 0 {
			return fault.Conflict.New("the token has been revoked; make a new one")
		}
		for _, grant := range grants {
			if !access.Covers(token.Grants, grant) {
				return needsNewToken("TOKEN_PERMISSION_EXPANSION", "a token's grants can only be narrowed")
			}
		}
		if token.ExpiresAt != 0 && spec.ExpiresAt > token.ExpiresAt {
			return needsNewToken("TOKEN_EXPIRY_EXTENSION", "a token's expiry can only come closer")
		}
		if spec.given() {
			token.Grants = grants
		}
		token.ExpiresAt = cmp.Or(spec.ExpiresAt, token.ExpiresAt)
		token.Name = strings.TrimSpace(*cmp.Or(spec.Name, &token.Name))
		return checkTokenName(token.Name)
	})
}

func needsNewToken(reason, rule string) error {
	return fault.Conflict.New("%s; make a new one", rule).
		WithCode("PERMISSION_EXPANSION_REQUIRES_NEW_TOKEN", map[string]any{"reason": reason, "replacement_required": true})
}

// RevokeUserToken takes effect at once. The record stays.
func (s *Service) RevokeUserToken(ctx context.Context, p *access.Principal, id store.ID) error {
	token, err := s.UserToken(ctx, p, id)
	if err != nil {
		return err
	}
	return s.revoke(ctx, p, token)
}

func (s *Service) revoke(ctx context.Context, p *access.Principal, token *store.Token) error {
	_, err := s.editToken(ctx, token.ID, s.tokenEvent(audit.Caller(p), "token.revoked", token), func(token *store.Token) error {
		if token.RevokedAt != 0 {
			return fault.NotFound.New("the token has already been revoked")
		}
		token.RevokedAt = s.now()
		return nil
	})
	return err
}
