package store

import "context"

// User is an account.
type User struct {
	ID           ID
	Email        string
	DisplayName  string
	PasswordHash string
	// SessionVersion is in every session; raising it ends them all.
	SessionVersion int64
	// IsOperator marks the built-in account, which owns what the config file declares.
	IsOperator      bool
	IsAdmin         bool
	IsCreator       bool
	CreatorVerified bool
	// Declared records come from the config file.
	Declared bool
	// A deleted user is also disabled.
	DisabledAt, DeletedAt, CreatedAt, UpdatedAt Time

	foldedName string
}

var users = table[User]{
	name: "users",
	columns: `id, email, display_name, folded_name, password_hash, session_version, is_operator, is_admin, is_creator,
		creator_verified, declared, disabled_at, deleted_at, created_at, updated_at`,
	fields: func(u *User) []any {
		return []any{&u.ID, &u.Email, &u.DisplayName, &u.foldedName, &u.PasswordHash, &u.SessionVersion, &u.IsOperator,
			&u.IsAdmin, &u.IsCreator, &u.CreatorVerified, &u.Declared, &u.DisabledAt, &u.DeletedAt, &u.CreatedAt, &u.UpdatedAt}
	},
	derive:  func(u *User) { u.foldedName = fold(u.DisplayName) },
	topics:  []Topic{AccountsChanged(), AgentsChanged()},
	cascade: userCascade,
}

func userCascade(u *User) []Statement {
	if u.DeletedAt == 0 {
		return []Statement{followOwner(u.ID)}
	}
	return []Statement{
		followOwner(u.ID),
		{SQL: `UPDATE agents SET retired = TRUE, sealed_secrets = NULL, version = version + 1 WHERE owner_id = $1`, Args: []any{u.ID}},
		{SQL: `UPDATE tokens SET name = '', folded_name = '', revoked_at = CASE WHEN revoked_at = 0 THEN $2 ELSE revoked_at END,
			version = version + 1 WHERE user_id = $1`, Args: []any{u.ID, u.DeletedAt}},
		{SQL: `UPDATE subscriptions SET url = '', sealed_secrets = NULL WHERE user_id = $1`, Args: []any{u.ID}},
		{SQL: `UPDATE deliveries SET last_url = '' WHERE user_id = $1`, Args: []any{u.ID}},
		{SQL: `DELETE FROM creator_approvals WHERE owner_id = $1`, Args: []any{u.ID}},
	}
}

// CreateUser returns ErrDuplicate if the email is taken.
func (s *Store) CreateUser(user *User, events ...*AuditEvent) error {
	return s.commit(append(auditing(events), users.insert(user)))
}

// UpdateUser applies change atomically. It may call change more than once.
func (s *Store) UpdateUser(ctx context.Context, id ID, change func(*User) error, events ...*AuditEvent) (*User, error) {
	return users.audited(events).modify(ctx, s, id, change)
}

// User finds a user by id.
func (s *Store) User(ctx context.Context, id ID) (*User, error) {
	return users.get(ctx, s, `id = $1`, id)
}

// UserByEmail finds a user by lower-case email.
func (s *Store) UserByEmail(ctx context.Context, email string) (*User, error) {
	return users.get(ctx, s, `email = $1`, email)
}

// Operator finds the built-in account.
func (s *Store) Operator(ctx context.Context) (*User, error) {
	return users.get(ctx, s, `is_operator`)
}

// DeclaredUsers lists the users that a config file has ever declared.
func (s *Store) DeclaredUsers(ctx context.Context) ([]*User, error) {
	return users.all(ctx, s, `declared ORDER BY seq`)
}
