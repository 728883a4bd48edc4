package server

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/gofrs/flock"

	"patchbay/app/config"
	"patchbay/app/keys"
	"patchbay/store"
	"patchbay/store/postgres"
	"patchbay/store/sqlite"
)

// The files in a data folder.
const (
	databaseFile = "patchbay.db"
	keyFile      = "patchbay.key"
	lockFile     = "patchbay.lock"
)

// state is all that a server keeps: its database, and the keys that go with it.
type state struct {
	db         *store.Store
	keys       *keys.Ring
	instanceID store.ID
	lock       *flock.Flock // nil for an ephemeral server
}

// openState opens the state for this process alone. With replaceKey, a database that
// was made with another key is taken over, and loses the secrets that were sealed with it.
func openState(ctx context.Context, c *config.Config, replaceKey bool) (_ *state, err error) {
	s := &state{}
	defer func() {
		if err != nil {
			err = errors.Join(err, s.close())
		}
	}()
	if !c.Ephemeral {
		if s.lock, err = lockDataDir(c.DataDir); err != nil {
			return nil, err
		}
	}
	driver, err := openDriver(ctx, c)
	if err != nil {
		return nil, err
	}
	s.db = store.New(driver)

	secret, err := masterSecret(c, func() error {
		// Making a key for a database that has one would only hide that the real one is missing.
		if _, err := s.db.Instance(ctx); !errors.Is(err, store.ErrNotFound) && !replaceKey {
			return errors.Join(err, keys.ErrWrongKey)
		}
		return nil
	})
	if err == nil {
		s.keys, err = keys.NewRing(secret)
	}
	if err == nil {
		s.instanceID, err = s.keys.Bind(ctx, s.db, replaceKey)
	}
	if errors.Is(err, keys.ErrWrongKey) {
		err = fmt.Errorf("%w: put its key back in %s, or set secret_key; if the key is lost, `patchbay migrate --new-key` "+
			"keeps everything but the stored secrets", err, filepath.Join(c.DataDir, keyFile))
	}
	return s, err
}

func (s *state) close() error {
	var err error
	if s.db != nil {
		err = s.db.Close()
	}
	if s.lock != nil {
		err = errors.Join(err, s.lock.Unlock())
	}
	return err
}

func openDriver(ctx context.Context, c *config.Config) (store.Driver, error) {
	switch {
	case c.Ephemeral:
		return sqlite.OpenTemporary(ctx)
	case c.DatabaseURL != "":
		return postgres.Open(ctx, c.DatabaseURL)
	default:
		return sqlite.Open(ctx, filepath.Join(c.DataDir, databaseFile))
	}
}

func lockDataDir(dir string) (*flock.Flock, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, fmt.Errorf("cannot make the data folder: %w", err)
	}
	// A folder that holds other things keeps its mode, as may a mount point. Our files are private regardless.
	if entries, err := os.ReadDir(dir); err == nil && len(entries) == 0 {
		_ = os.Chmod(dir, 0o700)
	}
	lock := flock.New(filepath.Join(dir, lockFile))
	locked, err := lock.TryLock()
	if err != nil {
		return nil, fmt.Errorf("cannot use the data folder: %w", err)
	}
	if !locked {
		return nil, fmt.Errorf("another Patchbay is using %s; stop it, or choose another folder with --data", dir)
	}
	return lock, nil
}

// masterSecret finds the secret that all keys come from. It makes one only if mayCreate allows.
func masterSecret(c *config.Config, mayCreate func() error) (string, error) {
	switch {
	case c.SecretKey.Value != "":
		return c.SecretKey.Value, nil
	case c.Ephemeral:
		return keys.NewSecret(), nil
	}
	path := filepath.Join(c.DataDir, keyFile)
	stored, err := os.ReadFile(path)
	if secret := strings.TrimSpace(string(stored)); len(secret) >= keys.MinSecretLength {
		return secret, nil
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", err
	}
	if err := mayCreate(); err != nil {
		return "", err
	}
	secret := keys.NewSecret()
	return secret, writePrivateFile(path, secret+"\n")
}
