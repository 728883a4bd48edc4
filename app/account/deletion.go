package account

import (
	"context"
	"slices"

	"patchbay/app/access"
	"patchbay/app/audit"
	"patchbay/app/fault"
	"patchbay/store"
)

// DeleteUser erases who a user was, revokes their credentials and retires their agents, for good.
// The record stays, as runs and the audit trail refer to it.
func (s *Service) DeleteUser(ctx context.Context, p *access.Principal, id store.ID) error {
	switch err := p.RequireAll(access.Admin); {
	case err != nil:
		return err
	case id == s.operatorID:
		return fault.Invalid.New("the operator's account cannot be deleted")
	case id == p.User.ID:
		return fault.Invalid.New("you cannot delete yourself; ask another admin")
	}
	if err := s.checkUnnamed(ctx, id); err != nil {
		return err
	}
	_, err := s.db.UpdateUser(ctx, id, func(user *store.User) error {
		switch {
		case user.DeletedAt != 0:
			return store.ErrNotFound
		case user.Declared && user.DisabledAt == 0: // one that has left the file is disabled
			return fault.Declared("user")
		}
		*user = store.User{
			ID: id, DisplayName: "Deleted user", SessionVersion: user.SessionVersion + 1,
			Email:     "deleted-" + id.String(), // not an address, so nobody can have taken it
			CreatedAt: user.CreatedAt, UpdatedAt: s.now(), DisabledAt: s.now(), DeletedAt: s.now(),
		}
		return nil
	}, s.userEvent(audit.Caller(p), "user.deleted", id, nil))
	return fault.Missing(err, "user")
}

// checkUnnamed refuses a user whom the config file gives something, as the next start would fail without them.
func (s *Service) checkUnnamed(ctx context.Context, user store.ID) error {
	const refusal = "the config file declares the %s %q for this user; remove it there, then `patchbay reload`"
	tokens, err := s.db.DeclaredTokens(ctx)
	if err != nil {
		return err
	}
	if i := slices.IndexFunc(tokens, func(t *store.Token) bool { return t.UserID == user && t.RevokedAt == 0 }); i >= 0 {
		return fault.Conflict.New(refusal, "token", tokens[i].Name)
	}
	targets, err := s.db.DeclaredTargets(ctx)
	if i := slices.IndexFunc(targets, func(t *store.Subscription) bool { return t.UserID == user }); i >= 0 {
		return fault.Conflict.New(refusal, "delivery target", targets[i].Name)
	}
	return err
}
