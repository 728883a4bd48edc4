package account

import (
	"cmp"
	"context"
	"errors"
	"net/mail"
	"strings"

	"patchbay/app/access"
	"patchbay/app/audit"
	"patchbay/app/fault"
	"patchbay/store"
)

const maxEmail = 120

// Profile is what every account has.
type Profile struct {
	Email       string `json:"email"`
	Password    string `json:"password"`
	DisplayName string `json:"display_name"`
}

// NewUser is an account that an admin or the config file asks for.
type NewUser struct {
	Profile
	IsAdmin         bool `json:"is_admin"`
	IsCreator       bool `json:"is_creator"`
	CreatorVerified bool `json:"creator_verified"`
}

func normalEmail(email string) string { return strings.ToLower(strings.TrimSpace(email)) }

func checkDisplayName(name string) error { return fault.Length("display_name", name, 2, 50) }

// DefaultDisplayName is for places where a person gives only an email.
func DefaultDisplayName(email string) string {
	name, _, _ := strings.Cut(strings.TrimSpace(email), "@")
	if checkDisplayName(name) != nil {
		return "User"
	}
	return name
}

// Normalize trims the profile, and checks it.
func (p *Profile) Normalize() error {
	p.Email, p.DisplayName = normalEmail(p.Email), strings.TrimSpace(p.DisplayName)
	if err := fault.Length("email", p.Email, 1, maxEmail); err != nil {
		return err
	}
	if parsed, err := mail.ParseAddress(p.Email); err != nil || parsed.Address != p.Email {
		return fault.Invalid.New("email must be an address like name@example.com")
	}
	return cmp.Or(checkPassword("password", p.Password, minPassword), checkDisplayName(p.DisplayName))
}

func emailTaken(err error) error {
	if errors.Is(err, store.ErrDuplicate) {
		return fault.Conflict.New("an account with that email exists; use another")
	}
	return err
}

// CreateUser lets an admin add an account.
func (s *Service) CreateUser(ctx context.Context, p *access.Principal, wanted NewUser) (*store.User, error) {
	if err := p.RequireAll(access.Admin); err != nil {
		return nil, err
	}
	return s.createUser(ctx, audit.Caller(p), wanted)
}

func (s *Service) createUser(ctx context.Context, by audit.Actor, wanted NewUser) (*store.User, error) {
	if err := wanted.Normalize(); err != nil {
		return nil, err
	}
	hash, err := s.hashPassword(ctx, wanted.Password)
	if err != nil {
		return nil, err
	}
	user := &store.User{
		ID: store.NewID(), Email: wanted.Email, DisplayName: wanted.DisplayName, PasswordHash: hash,
		IsAdmin: wanted.IsAdmin, IsCreator: wanted.IsCreator || wanted.CreatorVerified, CreatorVerified: wanted.CreatorVerified,
		Declared: by.Via == audit.ViaConfig, CreatedAt: s.now(), UpdatedAt: s.now(),
	}
	by.UserID = cmp.Or(by.UserID, user.ID) // at a sign-up
	return user, emailTaken(s.db.CreateUser(user, s.userEvent(by, "user.created", user.ID, wanted.flags())))
}

// editUser makes a change that came through the API.
func (s *Service) editUser(ctx context.Context, p *access.Principal, id store.ID, action string, changes any, change func(*store.User) error) (*store.User, error) {
	user, err := s.db.UpdateUser(ctx, id, func(user *store.User) error {
		switch {
		case user.DeletedAt != 0:
			return store.ErrNotFound
		case user.Declared:
			return fault.Declared("user")
		}
		user.UpdatedAt = s.now()
		return change(user)
	}, s.userEvent(audit.Caller(p), action, id, changes))
	return user, fault.Missing(err, "user")
}

// Rename changes the caller's display name.
func (s *Service) Rename(ctx context.Context, p *access.Principal, name string) (*store.User, error) {
	name = strings.TrimSpace(name)
	if err := cmp.Or(p.RequireAll(access.Session), checkDisplayName(name)); err != nil {
		return nil, err
	}
	return s.editUser(ctx, p, p.User.ID, "user.renamed", nil, func(user *store.User) error {
		user.DisplayName = name
		return nil
	})
}

// BecomeCreator lets the caller own agents, if the operator allows that.
func (s *Service) BecomeCreator(ctx context.Context, p *access.Principal) error {
	if err := p.RequireAll(access.Session); err != nil || p.User.IsCreator {
		return err
	}
	if !s.options.SelfServiceCreators && !p.IsAdmin() {
		return fault.Forbidden.New("only an admin can make creators here, as accounts.self_service_creators is off")
	}
	_, err := s.editUser(ctx, p, p.User.ID, "user.flags_changed", Flags{IsCreator: new(true)}, func(user *store.User) error {
		user.IsCreator = true
		return nil
	})
	return err
}

// Listed is an account with its activity.
type Listed struct {
	*store.ListedUser
	Tasks *store.PrivateTaskCounts
}

// Users lets an admin list accounts.
func (s *Service) Users(ctx context.Context, p *access.Principal, filter store.UserFilter) (store.List[Listed], error) {
	if err := p.RequireAll(access.Admin); err != nil {
		return store.List[Listed]{}, err
	}
	list, err := s.db.Users(ctx, filter)
	return store.MapList(list, err, func(user *store.ListedUser) (*Listed, error) {
		tasks, err := s.db.CountPrivateTasks(ctx, store.PrivateTaskFilter{UserID: user.ID})
		return &Listed{user, tasks}, err
	})
}

// Flags are an admin's changes to an account. Nil keeps a flag as it is.
type Flags struct {
	IsAdmin         *bool `json:"is_admin,omitzero"`
	IsCreator       *bool `json:"is_creator,omitzero"`
	CreatorVerified *bool `json:"creator_verified,omitzero"`
	Disabled        *bool `json:"disabled,omitzero"`
}

// SetFlags takes effect at once, on sessions, tokens and agents alike.
func (s *Service) SetFlags(ctx context.Context, p *access.Principal, id store.ID, flags Flags) (*store.User, error) {
	if err := p.RequireAll(access.Admin); err != nil {
		return nil, err
	}
	return s.editUser(ctx, p, id, "user.flags_changed", flags, func(user *store.User) error {
		user.IsAdmin = *cmp.Or(flags.IsAdmin, &user.IsAdmin)
		user.IsCreator = *cmp.Or(flags.IsCreator, &user.IsCreator) || *cmp.Or(flags.CreatorVerified, new(false))
		user.CreatorVerified = *cmp.Or(flags.CreatorVerified, &user.CreatorVerified) && user.IsCreator
		if flags.Disabled != nil {
			s.setDisabled(user, *flags.Disabled)
		}
		switch powerless := !user.IsAdmin || user.DisabledAt != 0; {
		case user.IsOperator && (powerless || !user.IsCreator):
			return fault.Invalid.New("the operator's account cannot be demoted or disabled")
		case user.ID == p.User.ID && powerless:
			return fault.Invalid.New("you cannot demote or disable yourself; ask another admin")
		}
		return nil
	})
}

func (s *Service) setDisabled(user *store.User, disabled bool) {
	switch {
	case !disabled:
		user.DisabledAt = 0
	case user.DisabledAt == 0:
		user.DisabledAt = s.now()
		user.SessionVersion++ // enabling the account again must not revive its sessions
	}
}
