package account

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	"patchbay/app/audit"
	"patchbay/app/fault"
	"patchbay/app/keys"
	"patchbay/store"
)

const (
	// SetUpLifetime bounds the harm of a set-up link that lingers in a log.
	SetUpLifetime = time.Hour

	minOperatorPassword = 12
	// publishedPassword is OpenLinker's default, which copied env files still carry.
	publishedPassword = "openlinker-admin"
)

// ErrHasSignIn means that the operator's account already has an email and password.
var ErrHasSignIn = fault.Conflict.New("this server is already set up; sign in, or use `patchbay bootstrap-admin --reset`")

type setUpLink struct {
	secret  string
	expires time.Time
}

// NewSetUpSecret returns the secret of a one-time set-up link, or "" if the operator can already sign in.
func (s *Service) NewSetUpSecret(ctx context.Context) (string, error) {
	operator, err := s.users.Get(ctx, s.operatorID)
	if err != nil || operator.PasswordHash != "" {
		return "", err
	}
	link := &setUpLink{secret: keys.NewSecret(), expires: s.clock.Now().Add(SetUpLifetime)}
	s.setUp.Store(link)
	return link.secret, nil
}

// CheckSetUpSecret reports why a set-up link cannot be used, if it cannot.
func (s *Service) CheckSetUpSecret(secret, source string) error {
	link := s.setUp.Load()
	switch {
	case link == nil:
		return ErrHasSignIn
	case !SameSecret(secret, link.secret):
		return cmp.Or(s.unknownSecrets.Use(source, "unknown credentials from this address"),
			error(fault.Unauthorized.New("this is not the current set-up link; use the one that the server printed at its latest start")))
	case s.clock.Now().After(link.expires):
		return fault.Unauthorized.New("the set-up link has expired; restart the server for a new one")
	}
	return nil
}

// SetUp gives the operator's account its sign-in, through the set-up link.
func (s *Service) SetUp(ctx context.Context, secret string, profile Profile, source string) (*Session, error) {
	if err := s.CheckSetUpSecret(secret, source); err != nil {
		return nil, err
	}
	operator, err := s.setOperatorSignIn(ctx, audit.ViaSetUpLink, profile, false)
	if err != nil {
		return nil, err
	}
	return s.newSession(operator)
}

// Bootstrap gives the operator's account its sign-in, unless it has one.
func (s *Service) Bootstrap(ctx context.Context, profile Profile) error {
	if _, err := s.setOperatorSignIn(ctx, audit.ViaConfig, profile, false); !errors.Is(err, ErrHasSignIn) {
		return err
	}
	return nil
}

// CheckOperatorProfile normalizes a profile, and holds it to the operator's stricter rules.
func CheckOperatorProfile(profile *Profile) error {
	profile.DisplayName = cmp.Or(strings.TrimSpace(profile.DisplayName), DefaultDisplayName(profile.Email))
	return cmp.Or(checkOperatorPassword(profile.Password), profile.Normalize())
}

func checkOperatorPassword(password string) error {
	if password == publishedPassword {
		return fault.Invalid.New("that password is a published default; choose your own")
	}
	return checkPassword("password", password, minOperatorPassword)
}

// SetOperatorSignIn sets the operator's email and password, for a command. Without replace, it
// returns ErrHasSignIn if there are any.
func (s *Service) SetOperatorSignIn(ctx context.Context, profile Profile, replace bool) (*store.User, error) {
	return s.setOperatorSignIn(ctx, audit.ViaCommand, profile, replace)
}

func (s *Service) setOperatorSignIn(ctx context.Context, via string, profile Profile, replace bool) (*store.User, error) {
	operator, err := s.db.UpdateUser(ctx, s.operatorID, func(user *store.User) (err error) {
		if user.PasswordHash != "" && !replace {
			return ErrHasSignIn
		}
		if err := CheckOperatorProfile(&profile); err != nil {
			return err
		}
		user.Email, user.DisplayName, user.UpdatedAt = profile.Email, profile.DisplayName, s.now()
		user.SessionVersion++
		user.PasswordHash, err = s.hashPassword(ctx, profile.Password)
		return err
	}, s.userEvent(audit.Actor{UserID: s.operatorID, Via: via}, "user.sign_in_set", s.operatorID, nil))
	if err != nil {
		return nil, emailTaken(err)
	}
	s.setUp.Store(nil)
	return operator, nil
}
