package account

import (
	"cmp"
	"context"
	"errors"

	"github.com/golang-jwt/jwt/v5"

	"patchbay/app/access"
	"patchbay/app/audit"
	"patchbay/app/fault"
	"patchbay/store"
)

// issuer is the one that OpenLinker's clients and services expect.
const issuer = "openlinker"

// Session is a signed-in user.
type Session struct {
	User *store.User
	JWT  string
}

type claims struct {
	jwt.RegisteredClaims
	Version int64 `json:"token_version"`
}

func (s *Service) newSession(user *store.User) (*Session, error) {
	now := s.clock.Now()
	signed, err := jwt.NewWithClaims(jwt.SigningMethodHS256, claims{
		RegisteredClaims: jwt.RegisteredClaims{
			Issuer: issuer, Subject: user.ID.String(),
			IssuedAt: jwt.NewNumericDate(now), ExpiresAt: jwt.NewNumericDate(now.Add(s.options.SessionLifetime)),
		},
		Version: user.SessionVersion,
	}).SignedString(s.options.SessionKey)
	return &Session{User: user, JWT: signed}, err
}

// authenticateSession ignores the time of issue: a Pi can boot with its clock behind.
func (s *Service) authenticateSession(ctx context.Context, signed, source string) (*access.Principal, error) {
	var session claims
	_, err := jwt.ParseWithClaims(signed, &session, func(*jwt.Token) (any, error) { return s.options.SessionKey, nil },
		jwt.WithValidMethods([]string{"HS256"}), jwt.WithIssuer(issuer), jwt.WithExpirationRequired(), jwt.WithTimeFunc(s.clock.Now))
	if errors.Is(err, jwt.ErrTokenExpired) {
		return nil, fault.Unauthorized.New("the session has expired; sign in again")
	}
	id, isID := store.ParseID(session.Subject)
	if err != nil || !isID {
		return nil, s.RefuseUnknown(source)
	}
	user, err := s.users.Get(ctx, id)
	if errors.Is(err, store.ErrNotFound) || err == nil && user.SessionVersion != session.Version {
		return nil, fault.Unauthorized.New("the session has ended; sign in again")
	}
	if err != nil {
		return nil, err
	}
	return &access.Principal{User: user}, requireEnabled(user)
}

// SignIn starts a session. Unknown emails and wrong passwords are refused alike.
func (s *Service) SignIn(ctx context.Context, email, password, source string) (*Session, error) {
	email = normalEmail(email)
	if err := cmp.Or(fault.Length("email", email, 1, maxEmail), fault.Length("password", password, 1, 1024)); err != nil {
		return nil, err
	}
	user, err := s.db.UserByEmail(ctx, email)
	if errors.Is(err, store.ErrNotFound) {
		user, err = &store.User{Email: email}, nil
	}
	if err != nil {
		return nil, err
	}
	if err := s.verifyPassword(ctx, user, password, source, fault.Unauthorized.New("wrong email or password")); err != nil {
		return nil, err
	}
	if err := requireEnabled(user); err != nil {
		return nil, err
	}
	return s.newSession(user)
}

// Refresh starts a new session for the caller.
func (s *Service) Refresh(p *access.Principal) (*Session, error) {
	if err := p.RequireAll(access.Session); err != nil {
		return nil, err
	}
	return s.newSession(p.User)
}

// SignUp creates a plain user and signs them in, if the operator allows that.
func (s *Service) SignUp(ctx context.Context, profile Profile, source string) (*Session, error) {
	if !s.options.OpenSignUp {
		return nil, fault.Forbidden.New("sign-up is closed; ask an admin for an account, or to set accounts.open_sign_up")
	}
	if err := s.signInsBySource.Use(source, "sign-ups from this address"); err != nil {
		return nil, err
	}
	user, err := s.createUser(ctx, audit.Actor{Via: audit.ViaSignUp}, NewUser{Profile: profile})
	if err != nil {
		return nil, err
	}
	return s.newSession(user)
}
