package rest

import (
	"net/http"

	"patchbay/app/account"
	"patchbay/proto/route"
	"patchbay/store"
)

// User is an account. Its holder's clients read its id as user_id, and an admin's as id.
type User struct {
	ID              store.ID   `json:"id"`
	UserID          store.ID   `json:"user_id"`
	Email           string     `json:"email"`
	DisplayName     string     `json:"display_name"`
	IsAdmin         bool       `json:"is_admin"`
	IsCreator       bool       `json:"is_creator"`
	CreatorVerified bool       `json:"creator_verified"`
	HasPassword     bool       `json:"has_password"`
	IsOAuthUser     bool       `json:"is_oauth_user"`
	AuthMethod      string     `json:"auth_method"`
	Declared        bool       `json:"declared"`
	Disabled        bool       `json:"disabled"`
	DisabledAt      store.Time `json:"disabled_at,omitzero"`
	CreatedAt       store.Time `json:"created_at"`
	UpdatedAt       store.Time `json:"updated_at"`
}

func userView(u *store.User) User {
	return User{
		ID: u.ID, UserID: u.ID, Email: u.Email, DisplayName: u.DisplayName,
		IsAdmin: u.IsAdmin, IsCreator: u.IsCreator, CreatorVerified: u.CreatorVerified,
		HasPassword: u.PasswordHash != "", AuthMethod: "password", Declared: u.Declared,
		Disabled: u.DisabledAt != 0, DisabledAt: u.DisabledAt, CreatedAt: u.CreatedAt, UpdatedAt: u.UpdatedAt,
	}
}

type listedUser struct {
	User
	Agents       int        `json:"agent_count"`
	ActiveAgents int        `json:"active_agent_count"`
	Tasks        int        `json:"task_count"`
	Runs         int64      `json:"run_count"`
	LastTaskAt   store.Time `json:"last_task_at,omitzero"`
	LastRunAt    store.Time `json:"last_run_at,omitzero"`
}

func listedUserView(u *account.Listed) listedUser {
	return listedUser{userView(&u.User), u.Agents, u.ActiveAgents, u.Tasks.Total, u.Runs, u.Tasks.LatestAt, u.LastRunAt}
}

func (a *API) listUsers(c *route.Call) error {
	page, _ := askedOffsetPage(c, 25, 100)
	text, err := searchText(c)
	if err != nil {
		return err
	}
	list, err := a.Accounts.Users(c.Context(), c.Caller, store.UserFilter{Text: text, Role: c.Query("role"), Page: page})
	if err != nil {
		return err
	}
	return c.JSON(http.StatusOK, offsetPage(list, page, listedUserView))
}

func (a *API) createUser(c *route.Call) error {
	var body account.NewUser
	if err := c.Decode(&body); err != nil {
		return err
	}
	user, err := a.Accounts.CreateUser(c.Context(), c.Caller, body)
	return send(c, http.StatusCreated, userView, user, err)
}

func (a *API) setFlags(c *route.Call, id store.ID) error {
	var body account.Flags
	if err := c.Decode(&body); err != nil {
		return err
	}
	user, err := a.Accounts.SetFlags(c.Context(), c.Caller, id, body)
	return send(c, http.StatusOK, userView, user, err)
}

func (a *API) deleteUser(c *route.Call, id store.ID) error {
	return sendNothing(c, a.Accounts.DeleteUser(c.Context(), c.Caller, id))
}

func (a *API) resetPassword(c *route.Call, id store.ID) error {
	var body account.Profile
	if err := c.Decode(&body); err != nil {
		return err
	}
	return sendNothing(c, a.Accounts.ResetPassword(c.Context(), c.Caller, id, body.Password))
}
