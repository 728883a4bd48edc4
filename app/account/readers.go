package account

import (
	"cmp"
	"context"

	"patchbay/app/access"
	"patchbay/store"
)

// CheckReader reports why a user can no longer be sent the runs that they asked for, if they cannot.
// Token is the one that they asked with, and is unset for a credential that is not stored.
func (s *Service) CheckReader(ctx context.Context, userID, tokenID store.ID) error {
	user, err := s.users.Get(ctx, userID)
	if err != nil {
		return err
	}
	if tokenID.IsZero() {
		return requireEnabled(user)
	}
	holder := &access.Principal{User: user}
	if holder.Token, err = s.db.Token(ctx, tokenID); err != nil {
		return err
	}
	if holder.Token.Kind == store.AgentToken { // a worker reads for its owner
		return s.CheckAgentToken(ctx, tokenID, access.AgentPull)
	}
	return cmp.Or(s.checkUsable(holder), holder.RequireAll(access.RunsRead))
}
