package account

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"patchbay/app/access"
	"patchbay/app/fault"
	"patchbay/app/keys"
	"patchbay/store"
)

// DeclareUsers makes these the declared users, and disables those declared before.
// It tells dropped of each that it disables.
func (s *Service) DeclareUsers(ctx context.Context, wanted []NewUser, dropped func(email string)) error {
	former, err := s.db.DeclaredUsers(ctx)
	if err != nil {
		return err
	}
	for _, user := range wanted {
		if err := s.declareUser(ctx, user); err != nil {
			return fmt.Errorf("users.%q: %w", user.Email, err)
		}
		former = slices.DeleteFunc(former, func(u *store.User) bool { return u.Email == normalEmail(user.Email) })
	}
	for _, removed := range slices.DeleteFunc(former, func(u *store.User) bool { return u.DisabledAt != 0 }) {
		dropped(removed.Email)
		_, err := s.db.UpdateUser(ctx, removed.ID, func(user *store.User) error {
			s.setDisabled(user, true)
			return nil
		}, s.userEvent(s.configFile(), "user.flags_changed", removed.ID, Flags{Disabled: new(true)}))
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *Service) declareUser(ctx context.Context, wanted NewUser) error {
	if err := wanted.Normalize(); err != nil {
		return err
	}
	existing, err := s.db.UserByEmail(ctx, wanted.Email)
	if errors.Is(err, store.ErrNotFound) {
		_, err = s.createUser(ctx, s.configFile(), wanted)
		return err
	}
	if err != nil {
		return err
	}
	// Taking the account over would hand its new rights to whoever holds its tokens.
	if !existing.Declared {
		return fault.Conflict.New("an account with that email was made outside the config file; declare another email")
	}
	_, err = s.db.UpdateUser(ctx, existing.ID, func(user *store.User) (err error) {
		user.DisplayName, user.IsAdmin, user.IsCreator = wanted.DisplayName, wanted.IsAdmin, wanted.IsCreator
		s.setDisabled(user, false)
		if !passwordMatches(user.PasswordHash, wanted.Password) {
			user.SessionVersion++
			user.PasswordHash, err = s.hashPassword(ctx, wanted.Password)
		}
		return err
	}, s.userEvent(s.configFile(), "user.redeclared", existing.ID, wanted.flags()))
	return err
}

// DeclaredToken is a token whose secret the operator chose.
type DeclaredToken struct {
	Name, Secret string
	// Email names its user. Empty means the operator.
	Email string
	Rights
	// Worker, if set, makes it the Agent Token of the operator's agent with this slug.
	Worker string
}

// Check checks all that can be without a database.
func (t DeclaredToken) Check() error {
	if strings.ContainsFunc(t.Secret, func(r rune) bool { return r <= ' ' || r > '~' }) || looksLikeSession(t.Secret) {
		return fault.Invalid.New("value must be printable ASCII without spaces, and not a JWT")
	}
	_, err := t.Parse()
	return cmp.Or(checkTokenName(strings.TrimSpace(t.Name)), fault.Length("value", t.Secret, keys.MinSecretLength, 512), err)
}

// DeclareTokens makes these the declared tokens, and revokes those declared before.
// A token is known by its secret, so changing that revokes one token and makes another.
func (s *Service) DeclareTokens(ctx context.Context, wanted []DeclaredToken, dropped func(name string)) error {
	former, err := s.db.DeclaredTokens(ctx)
	if err != nil {
		return err
	}
	for _, token := range wanted {
		hash := hashSecret(token.Secret)
		if err := s.declareToken(ctx, token, hash[:]); err != nil {
			return fmt.Errorf("tokens.%s: %w", token.Name, err)
		}
		former = slices.DeleteFunc(former, func(t *store.Token) bool { return bytes.Equal(t.Hash, hash[:]) })
	}
	for _, removed := range slices.DeleteFunc(former, func(t *store.Token) bool { return t.RevokedAt != 0 }) {
		dropped(removed.Name)
		_, err := s.db.UpdateToken(ctx, removed.ID, func(token *store.Token) error {
			token.RevokedAt = s.now()
			return nil
		}, s.tokenEvent(s.configFile(), "token.revoked", removed))
		if err != nil {
			return err
		}
	}
	return nil
}

// describe returns what a declared token is for, and whose. Existing is nil for a new one.
func (s *Service) describe(ctx context.Context, wanted DeclaredToken, existing *store.Token) (*store.Token, error) {
	token := &store.Token{Kind: store.UserToken, UserID: s.operatorID, Declared: true}
	if wanted.Worker != "" {
		agent, err := s.db.AgentBySlug(ctx, wanted.Worker)
		if err != nil {
			return nil, err
		}
		token.Kind, token.AgentID = store.AgentToken, agent.ID
		token.Grants = []store.Grant{{Permission: access.AgentCall}, {Permission: access.AgentPull}}
		return token, nil
	}
	user, err := s.db.User(ctx, s.operatorID)
	if wanted.Email != "" {
		user, err = s.db.UserByEmail(ctx, normalEmail(wanted.Email))
	}
	if err != nil {
		return nil, fault.Missing(err, "user: "+wanted.Email)
	}
	token.UserID = user.ID
	if token.Grants, err = wanted.Parse(); err != nil {
		return nil, err
	}
	// Grants only narrow a user's rights, so a demotion or a hidden agent since need not keep the server from starting.
	if existing != nil && existing.UserID == user.ID && slices.Equal(existing.Grants, token.Grants) {
		return token, nil
	}
	return token, s.checkGrantable(ctx, user, token.Grants)
}

func (s *Service) declareToken(ctx context.Context, wanted DeclaredToken, hash []byte) error {
	existing, err := s.db.TokenByHash(ctx, hash)
	if errors.Is(err, store.ErrNotFound) {
		existing, err = nil, nil
	}
	if err != nil {
		return err
	}
	described, err := s.describe(ctx, wanted, existing)
	if err != nil {
		return err
	}
	if existing == nil {
		_, err = s.issue(s.configFile(), described, wanted.Name, wanted.Secret)
		return err
	}
	if !existing.Declared {
		return fault.Conflict.New("its value belongs to a token that was made outside the config file; choose another")
	}
	described.ID = existing.ID
	_, err = s.db.UpdateToken(ctx, existing.ID, func(token *store.Token) error {
		token.Name, token.RevokedAt = strings.TrimSpace(wanted.Name), 0
		token.Kind, token.UserID, token.AgentID, token.Grants = described.Kind, described.UserID, described.AgentID, described.Grants
		return nil
	}, s.tokenEvent(s.configFile(), "token.redeclared", described))
	return err
}
