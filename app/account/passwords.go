package account

import (
	"cmp"
	"context"

	"golang.org/x/crypto/bcrypt"

	"patchbay/app/access"
	"patchbay/app/fault"
	"patchbay/store"
)

const (
	minPassword      = 8
	maxPasswordBytes = 72 // all that bcrypt reads
)

func checkPassword(field, password string, least int) error {
	if len(password) > maxPasswordBytes {
		return fault.Invalid.New("%s may have at most %d bytes, and has %d", field, maxPasswordBytes, len(password))
	}
	return fault.Length(field, password, least, maxPasswordBytes)
}

// whileHashing runs work once a place for slow hashing is free.
func (s *Service) whileHashing(ctx context.Context, work func() error) error {
	select {
	case s.hashing <- struct{}{}:
		defer func() { <-s.hashing }()
		return work()
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s *Service) hashPassword(ctx context.Context, password string) (string, error) {
	var hash []byte
	err := s.whileHashing(ctx, func() (err error) {
		hash, err = bcrypt.GenerateFromPassword([]byte(password), bcrypt.DefaultCost)
		return err
	})
	return string(hash), err
}

// passwordMatches takes as long without a hash, so that timing does not show who has an account.
func passwordMatches(hash, password string) bool {
	if hash == "" || len(password) > maxPasswordBytes {
		_, _ = bcrypt.GenerateFromPassword(nil, bcrypt.DefaultCost)
		return false
	}
	return bcrypt.CompareHashAndPassword([]byte(hash), []byte(password)) == nil
}

// verifyPassword returns wrong unless the password is the user's. Failures are
// throttled by source as well as account, so that nobody can lock another out.
func (s *Service) verifyPassword(ctx context.Context, user *store.User, password, source string, wrong error) error {
	const what = "failed sign-ins"
	account := source + " " + user.Email
	throttled := func() error {
		return cmp.Or(s.signInsByAccount.Check(account, what), s.signInsBySource.Check(source, what))
	}
	if err := throttled(); err != nil {
		return err
	}
	return s.whileHashing(ctx, func() error {
		// Again, for guesses that were sent together and have waited their turn.
		if err := throttled(); err != nil || passwordMatches(user.PasswordHash, password) {
			return err
		}
		return cmp.Or(s.signInsByAccount.Use(account, what), s.signInsBySource.Use(source, what), wrong)
	})
}

// PasswordChange is a request to change one's own password.
type PasswordChange struct {
	Current string `json:"current_password"`
	New     string `json:"new_password"`
	Confirm string `json:"new_password_confirm"`
}

// ChangePassword ends all of the user's sessions. Their tokens keep working.
func (s *Service) ChangePassword(ctx context.Context, p *access.Principal, change PasswordChange, source string) error {
	err := cmp.Or(p.RequireAll(access.Session),
		fault.Length("current_password", change.Current, 1, 1024), checkPassword("new_password", change.New, minPassword))
	switch {
	case err != nil:
		return err
	case change.Confirm != "" && change.Confirm != change.New:
		return fault.Invalid.New("new_password_confirm differs from new_password")
	}
	if err := s.verifyPassword(ctx, p.User, change.Current, source, fault.BadRequest.New("current_password is wrong")); err != nil {
		return err
	}
	if change.New == change.Current {
		return fault.Invalid.New("new_password is the same as the current one")
	}
	return s.setPassword(ctx, p, p.User.ID, "user.password_changed", change.New)
}

// ResetPassword lets an admin give a user a new password.
func (s *Service) ResetPassword(ctx context.Context, p *access.Principal, id store.ID, password string) error {
	if err := cmp.Or(p.RequireAll(access.Admin), checkPassword("password", password, minPassword)); err != nil {
		return err
	}
	if id == s.operatorID && (p.User.ID != id || p.User.PasswordHash == "") {
		return fault.Forbidden.New("the operator's sign-in is set by the set-up link, or by `patchbay bootstrap-admin`")
	}
	return s.setPassword(ctx, p, id, "user.password_reset", password)
}

func (s *Service) setPassword(ctx context.Context, p *access.Principal, id store.ID, action, password string) error {
	if id == s.operatorID {
		if err := checkOperatorPassword(password); err != nil {
			return err
		}
	}
	hash, err := s.hashPassword(ctx, password)
	if err != nil {
		return err
	}
	_, err = s.editUser(ctx, p, id, action, nil, func(user *store.User) error {
		user.PasswordHash = hash
		user.SessionVersion++
		return nil
	})
	return err
}
