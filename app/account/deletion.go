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
	declared, err := s.db.DeclaredTokens(ctx)
	if err != nil {
		return err
	}
	// The next start would fail for want of the token's user.
	if i := slices.IndexFunc(declared, func(t *store.Token) bool { return t.UserID == id && t.RevokedAt == 0 }); i >= 0 {
		return fault.Conflict.New("the config file declares the token %q for this user; remove it there, then `patchbay reload`", declared[i].Name)
	}
	_, err = s.db.UpdateUser(ctx, id, func(user *store.User) error {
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
