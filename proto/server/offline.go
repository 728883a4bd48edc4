package server

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"time"

	"patchbay/app/account"
	"patchbay/app/config"
	"patchbay/app/dispatch"
	"patchbay/store"
)

// Validate checks all of a config that can be checked without its database.
func Validate(ctx context.Context, c *config.Config) error {
	_, err := Options{Config: c}.withDefaults().blueprint(ctx)
	if err == nil && c.MTLS.Enabled && c.MTLS.PKIMode == "files" {
		return loadCertificates(c, &tls.Config{})
	}
	return err
}

// Migrate brings the database of a stopped server up to date. With newKey it also accepts
// a key other than the database's own, and drops the secrets that were sealed with that.
func Migrate(ctx context.Context, c *config.Config, newKey bool) error {
	s, err := openState(ctx, c, newKey)
	if err != nil {
		return err
	}
	return s.close()
}

// BootstrapAdmin gives the operator of a stopped server a sign-in. The config's bootstrap
// settings fill in what the profile lacks. Only with reset does it replace a sign-in.
func BootstrapAdmin(ctx context.Context, c *config.Config, profile account.Profile, reset bool) (email string, err error) {
	configured := bootstrapProfile(c)
	profile.Email, profile.DisplayName = cmp.Or(profile.Email, configured.Email), cmp.Or(profile.DisplayName, configured.DisplayName)
	profile.Password = cmp.Or(profile.Password, configured.Password)
	if err := account.CheckOperatorProfile(&profile); err != nil {
		return "", err
	}
	s, err := openState(ctx, c, false)
	if err != nil {
		return "", err
	}
	accounts, err := Options{Config: c}.withDefaults().accounts(ctx, s)
	if err == nil {
		_, err = accounts.SetOperatorSignIn(ctx, profile, reset)
	}
	return profile.Email, errors.Join(err, s.close())
}

// RegisterNode adds, to a stopped server, a node whose certificate an operator issued.
func RegisterNode(ctx context.Context, c *config.Config, enrolment dispatch.Enrolment, keyThumbprint []byte) error {
	node, err := enrolment.Node(keyThumbprint, store.At(time.Now()))
	if err != nil {
		return err
	}
	s, err := openState(ctx, c, false)
	if err != nil {
		return err
	}
	return errors.Join(dispatch.CreateNode(s.db, node), s.close())
}
