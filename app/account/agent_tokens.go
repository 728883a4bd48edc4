package account

import (
	"cmp"
	"context"
	"slices"
	"time"

	"patchbay/app/access"
	"patchbay/app/audit"
	"patchbay/app/fault"
	"patchbay/app/keys"
	"patchbay/store"
)

// AgentTokenSpec describes an Agent Token. Without an agent it is an invitation:
// its holder may register one, and then keeps the same secret.
type AgentTokenSpec struct {
	Name             string   `json:"name"`
	AgentID          store.ID `json:"agent_id,omitzero"`
	Scopes           []string `json:"scopes,omitzero"`
	ExpiresInMinutes int      `json:"expires_in_minutes,omitzero"`
}

// agentScopes lists the scopes that are of use in a connection mode.
func agentScopes(mode string) []string {
	if mode == store.ModeRuntime {
		return []string{access.AgentCall, access.AgentPull}
	}
	return []string{access.AgentCall}
}

func (s *Service) ownAgent(ctx context.Context, p *access.Principal, id store.ID) (*store.Agent, error) {
	agent, err := s.db.Agent(ctx, id)
	if err == nil && !p.Owns(agent) {
		err = store.ErrNotFound
	}
	return agent, fault.Missing(err, "agent")
}

// IssueAgentToken makes a token for one of the caller's agents, or an invitation.
func (s *Service) IssueAgentToken(ctx context.Context, p *access.Principal, spec AgentTokenSpec) (*Issued, error) {
	if err := cmp.Or(p.Require(access.AgentTokensIssue, spec.AgentID), p.RequireCreator()); err != nil {
		return nil, err
	}
	token := &store.Token{Kind: store.AgentToken, UserID: p.User.ID, AgentID: spec.AgentID}
	scopes := agentScopes(store.ModeRuntime)
	if spec.AgentID.IsZero() {
		minutes := cmp.Or(spec.ExpiresInMinutes, 30)
		if err := cmp.Or(p.RequireAll(access.AgentsCreate), fault.Range("expires_in_minutes", minutes, 5, 1440)); err != nil {
			return nil, err
		}
		token.ExpiresAt = store.At(s.clock.Now().Add(time.Duration(minutes) * time.Minute))
	} else {
		agent, err := s.ownAgent(ctx, p, spec.AgentID)
		if err != nil {
			return nil, err
		}
		if agent.Disabled {
			return nil, fault.Forbidden.New("the agent is disabled, and gets no new tokens")
		}
		scopes, token.RedeemedAt = agentScopes(agent.Mode), s.now()
	}

	if len(spec.Scopes) > 0 {
		scopes = slices.Compact(slices.Sorted(slices.Values(spec.Scopes)))
	}
	for _, scope := range scopes {
		if err := fault.OneOf("a scope", scope, access.AgentCall, access.AgentPull); err != nil {
			return nil, err
		}
		token.Grants = append(token.Grants, store.Grant{Permission: scope})
	}
	return s.issue(audit.Caller(p), token, spec.Name, agentTokenPrefix+keys.NewSecret())
}

// AgentTokens lists the Agent Tokens that the caller issued.
func (s *Service) AgentTokens(ctx context.Context, p *access.Principal, filter store.TokenFilter) (store.List[store.Token], error) {
	err := cmp.Or(p.Require(access.AgentTokensRead, filter.AgentID), p.RequireCreator())
	if err == nil && !filter.AgentID.IsZero() {
		_, err = s.ownAgent(ctx, p, filter.AgentID)
	}
	if err != nil {
		return store.List[store.Token]{}, err
	}
	filter.Kind, filter.UserID, filter.Now = store.AgentToken, p.User.ID, s.now()
	return s.db.Tokens(ctx, filter)
}

// RevokeAgentToken takes effect at once. The record stays.
func (s *Service) RevokeAgentToken(ctx context.Context, p *access.Principal, id store.ID) error {
	token, err := s.ownToken(ctx, p, store.AgentToken, id)
	if err != nil {
		return err
	}
	if err := p.Require(access.AgentTokensRevoke, token.AgentID); err != nil {
		return err
	}
	return s.revoke(ctx, p, token)
}

// Invitation finds a usable invitation, and the user who issued it.
func (s *Service) Invitation(ctx context.Context, secret, source string) (*access.Principal, error) {
	found, err := s.shownCredential(ctx, secret, store.AgentToken, source)
	if err != nil {
		return nil, err
	}
	return &found.Principal, cmp.Or(s.checkInvitation(found.Token), found.RequireCreator())
}

func (s *Service) checkInvitation(token *store.Token) error {
	if !token.AgentID.IsZero() || !token.Usable(s.now()) {
		return fault.Unauthorized.New("the token can no longer register an agent; ask for a new one")
	}
	return nil
}

// Redeem stores an agent, and turns the invitation into its token. Of racing
// attempts, one wins and the others leave nothing behind.
func (s *Service) Redeem(ctx context.Context, invitation store.ID, agent *store.Agent) (*store.Token, error) {
	by := audit.Holder(&store.Token{ID: invitation, Kind: store.AgentToken, UserID: agent.OwnerID})
	return s.db.RegisterAgent(ctx, agent, invitation, func(token *store.Token) error {
		if err := s.checkInvitation(token); err != nil {
			return err
		}
		token.AgentID, token.ExpiresAt, token.RedeemedAt, token.UpdatedAt = agent.ID, 0, s.now(), s.now()
		token.Grants = slices.DeleteFunc(token.Grants, func(grant store.Grant) bool {
			return !slices.Contains(agentScopes(agent.Mode), grant.Permission)
		})
		return nil
	}, audit.Action{Type: "token.redeemed", Subject: invitation, AgentID: agent.ID}.By(by, s.now()))
}

// AuthenticateUserOrAgent is Authenticate that also takes an Agent Token. Its caller must keep that to the token's agent.
func (s *Service) AuthenticateUserOrAgent(ctx context.Context, secret, source string) (*access.Principal, error) {
	found, err := s.credentials.Get(ctx, hashSecret(secret))
	if err != nil || found.Token.Kind != store.AgentToken {
		return s.Authenticate(ctx, secret, source)
	}
	if err := s.checkUsable(&found.Principal); err != nil {
		return nil, err
	}
	s.touch(found)
	return &access.Principal{User: found.User, Token: found.Token, ViaAgent: true}, nil
}

// AuthenticateAgent finds the Agent Token of a worker, and the user who issued it.
func (s *Service) AuthenticateAgent(ctx context.Context, secret, source string) (*access.Principal, error) {
	found, err := s.shownCredential(ctx, secret, store.AgentToken, source)
	if err != nil {
		return nil, err
	}
	return &found.Principal, checkAgentScope(found.Token, access.AgentPull)
}

func checkAgentScope(token *store.Token, scope string) error {
	if token.AgentID.IsZero() || !access.Covers(token.Grants, store.Grant{Permission: scope}) {
		return fault.Unauthorized.New("this needs the token of a worker agent, with the %s scope; see `patchbay agent add --worker`", scope)
	}
	return nil
}

// CheckAgentToken reports why an Agent Token can no longer be used for a scope, if it cannot.
func (s *Service) CheckAgentToken(ctx context.Context, id store.ID, scope string) error {
	token, err := s.db.Token(ctx, id)
	if err != nil {
		return err
	}
	user, err := s.users.Get(ctx, token.UserID)
	if err != nil {
		return err
	}
	return cmp.Or(s.checkUsable(&access.Principal{User: user, Token: token}), checkAgentScope(token, scope))
}
