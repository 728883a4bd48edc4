package rest

import (
	"net/http"

	"patchbay/app/account"
	"patchbay/proto/route"
	"patchbay/store"
)

// Session is a sign-in.
type Session struct {
	UserID      store.ID `json:"user_id"`
	Email       string   `json:"email"`
	DisplayName string   `json:"display_name"`
	JWT         string   `json:"jwt"`
}

func sendSession(c *route.Call, status int, session *account.Session, err error) error {
	if err != nil {
		return err
	}
	return c.JSON(status, Session{session.User.ID, session.User.Email, session.User.DisplayName, session.JWT})
}

func (a *API) setUp(c *route.Call) error {
	var body struct {
		account.Profile
		Token string `json:"token"`
	}
	if err := c.Decode(&body); err != nil {
		return err
	}
	session, err := a.Accounts.SetUp(c.Context(), body.Token, body.Profile, c.Source())
	return sendSession(c, http.StatusCreated, session, err)
}

func (a *API) signUp(c *route.Call) error {
	var body account.Profile
	if err := c.Decode(&body); err != nil {
		return err
	}
	session, err := a.Accounts.SignUp(c.Context(), body, c.Source())
	return sendSession(c, http.StatusCreated, session, err)
}

func (a *API) signIn(c *route.Call) error {
	var body account.Profile
	if err := c.Decode(&body); err != nil {
		return err
	}
	session, err := a.Accounts.SignIn(c.Context(), body.Email, body.Password, c.Source())
	return sendSession(c, http.StatusOK, session, err)
}

func (a *API) refresh(c *route.Call) error {
	session, err := a.Accounts.Refresh(c.Caller)
	return sendSession(c, http.StatusOK, session, err)
}

func (a *API) me(c *route.Call) error { return c.JSON(http.StatusOK, userView(c.Caller.User)) }

func (a *API) rename(c *route.Call) error {
	var body account.Profile
	if err := c.Decode(&body); err != nil {
		return err
	}
	user, err := a.Accounts.Rename(c.Context(), c.Caller, body.DisplayName)
	return send(c, http.StatusOK, userView, user, err)
}

func (a *API) changePassword(c *route.Call) error {
	var body account.PasswordChange
	if err := c.Decode(&body); err != nil {
		return err
	}
	return sendNothing(c, a.Accounts.ChangePassword(c.Context(), c.Caller, body, c.Source()))
}

func (a *API) becomeCreator(c *route.Call) error {
	if err := a.Accounts.BecomeCreator(c.Context(), c.Caller); err != nil {
		return err
	}
	return c.JSON(http.StatusOK, object{"is_creator": true})
}
