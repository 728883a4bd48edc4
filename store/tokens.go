package store

import (
	"cmp"
	"context"
)

// The kinds of token.
const (
	UserToken  = "user"
	AgentToken = "agent"
)

// Grant is one permission, for one resource or, with no id, for all.
type Grant struct {
	Permission string `json:"permission"`
	ResourceID ID     `json:"resource_id,omitzero"`
}

// Token is a User Token or an Agent Token. Only the hash of its secret is kept.
type Token struct {
	ID     ID
	Kind   string
	UserID ID
	// AgentID is unset for a User Token, and for an Agent Token until it has registered its agent.
	AgentID  ID
	Name     string
	Prefix   string
	Hash     []byte
	Grants   []Grant
	Declared bool

	ExpiresAt, RedeemedAt, RevokedAt, LastUsedAt, CreatedAt, UpdatedAt Time

	foldedName string
}

// Usable reports whether the token is neither revoked nor expired.
func (t *Token) Usable(now Time) bool {
	return t.RevokedAt == 0 && (t.ExpiresAt == 0 || now < t.ExpiresAt)
}

var tokens = table[Token]{
	name: "tokens",
	columns: `id, kind, user_id, agent_id, name, folded_name, prefix, hash, grants, declared,
		expires_at, redeemed_at, revoked_at, last_used_at, created_at, updated_at`,
	fields: func(t *Token) []any {
		return []any{&t.ID, &t.Kind, &t.UserID, &t.AgentID, &t.Name, &t.foldedName, &t.Prefix, &t.Hash, asJSON{&t.Grants},
			&t.Declared, &t.ExpiresAt, &t.RedeemedAt, &t.RevokedAt, &t.LastUsedAt, &t.CreatedAt, &t.UpdatedAt}
	},
	derive: func(t *Token) { t.foldedName = fold(t.Name) },
	topics: []Topic{AccountsChanged()},
}

// CreateToken returns ErrDuplicate if another token has the same secret.
func (s *Store) CreateToken(token *Token, events ...*AuditEvent) error {
	return s.commit(append(auditing(events), tokens.insert(token)))
}

// UpdateToken applies change atomically. It may call change more than once.
func (s *Store) UpdateToken(ctx context.Context, id ID, change func(*Token) error, events ...*AuditEvent) (*Token, error) {
	return tokens.audited(events).modify(ctx, s, id, change)
}

// RegisterAgent creates an agent and changes the token that invited it, both or neither.
func (s *Store) RegisterAgent(ctx context.Context, agent *Agent, token ID, redeem func(*Token) error, events ...*AuditEvent) (*Token, error) {
	return tokens.audited(events).modify(ctx, s, token, redeem, insertAgent(agent)...)
}

// TouchToken records a use. It signals nothing, so caches keep the token.
func (s *Store) TouchToken(id ID, at Time) error {
	return s.commit([]Statement{{SQL: `UPDATE tokens SET last_used_at = $2, version = version + 1 WHERE id = $1`, Args: []any{id, at}}})
}

// Token finds a token by id.
func (s *Store) Token(ctx context.Context, id ID) (*Token, error) {
	return tokens.get(ctx, s, `id = $1`, id)
}

// TokenByHash finds a token, usable or not, by the hash of its secret.
func (s *Store) TokenByHash(ctx context.Context, hash []byte) (*Token, error) {
	return tokens.get(ctx, s, `hash = $1`, hash)
}

// DeclaredTokens lists the tokens that a config file has ever declared.
func (s *Store) DeclaredTokens(ctx context.Context) ([]*Token, error) {
	return tokens.all(ctx, s, `declared ORDER BY seq`)
}

// TokenFilter narrows a list of one user's tokens of one kind.
type TokenFilter struct {
	Kind            string
	UserID, AgentID ID
	// Status is active, revoked or expired as of Now; anything else means all.
	Status string
	Now    Time
	Text   string
	// SortBy is last_used_at, expires_at, name or status; anything else means age.
	SortBy    string
	Ascending bool
	Page
}

var tokenOrders = map[string]string{
	"last_used_at": `last_used_at = 0, last_used_at`,
	"expires_at":   `expires_at = 0, expires_at`,
	"name":         `folded_name`,
	"status":       `CASE WHEN revoked_at <> 0 THEN 2 WHEN agent_id IS NULL THEN 1 ELSE 0 END`,
}

// Tokens lists tokens. Those without the time that they are sorted by come last.
func (s *Store) Tokens(ctx context.Context, filter TokenFilter) (List[Token], error) {
	var q query
	q.where(`user_id = ` + q.arg(filter.UserID))
	q.where(`kind = ` + q.arg(filter.Kind))
	if !filter.AgentID.IsZero() {
		q.where(`agent_id = ` + q.arg(filter.AgentID))
	}
	switch filter.Status {
	case "active":
		q.where(`revoked_at = 0 AND (expires_at = 0 OR expires_at > ` + q.arg(filter.Now) + `)`)
	case "expired":
		q.where(`revoked_at = 0 AND expires_at <> 0 AND expires_at <= ` + q.arg(filter.Now))
	case "revoked":
		q.where(`revoked_at <> 0`)
	}
	if filter.Text != "" {
		q.where(q.contains(filter.Text, "folded_name", "lower(prefix)"))
	}
	order := cmp.Or(tokenOrders[filter.SortBy], "seq") + direction(filter.Ascending) + `, seq DESC`
	return readPage(ctx, s, tokens.fields, tokens.columns, tokens.name, q, order, filter.Page)
}
