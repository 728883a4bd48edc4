package store

import "context"

// Instance identifies a database and the key that its secrets are sealed with.
type Instance struct {
	ID       ID
	KeyCheck []byte
}

// Instance returns ErrNotFound for a new database.
func (s *Store) Instance(ctx context.Context) (*Instance, error) {
	return readOne(ctx, s, func(i *Instance) []any { return []any{&i.ID, &i.KeyCheck} }, `SELECT id, key_check FROM instance`)
}

// SetInstance binds the database to a key, and drops what another key had sealed.
func (s *Store) SetInstance(instance *Instance) error {
	return s.commit([]Statement{
		{
			SQL: `INSERT INTO instance (singleton, id, key_check) VALUES (1, $1, $2)
				ON CONFLICT (singleton) DO UPDATE SET key_check = excluded.key_check`,
			Args: []any{instance.ID, instance.KeyCheck},
		},
		{SQL: `UPDATE instance SET sealed_authority = NULL`},
		{SQL: `UPDATE agents SET sealed_secrets = NULL, version = version + 1`},
		{SQL: `UPDATE subscriptions SET sealed_secrets = NULL, version = version + 1`},
	}, AgentsChanged())
}

// Writable reports whether the smallest of writes succeeds.
func (s *Store) Writable() bool {
	return s.commit([]Statement{{SQL: `UPDATE instance SET probes = probes + 1`}}) == nil
}

// SealedAuthority returns the workers' certificate authority, or nil if there is none yet.
func (s *Store) SealedAuthority(ctx context.Context) (sealed []byte, err error) {
	err = s.readRow(ctx, `SELECT sealed_authority FROM instance`, nil, &sealed)
	return sealed, err
}

// SetSealedAuthority stores the authority, or returns ErrStale if there is one.
func (s *Store) SetSealedAuthority(sealed []byte) error {
	return s.commit([]Statement{{SQL: `UPDATE instance SET sealed_authority = $1 WHERE sealed_authority IS NULL`, Args: []any{sealed}, MustMatch: true}})
}
