package rest

import (
	"bytes"
	"cmp"
	"embed"
	"net/http"
	"net/url"

	"patchbay/app/account"
	"patchbay/app/fault"
	"patchbay/proto/route"
	"patchbay/web"
)

// SetUpPath is the page of the set-up link, which carries its secret as the token parameter.
const SetUpPath = "/setup"

func (a *API) health(c *route.Call) error { return c.JSON(http.StatusOK, object{"status": "ok"}) }

func (a *API) databaseHealth(c *route.Call) error {
	if err := a.Ping(c.Context()); err != nil {
		return err
	}
	return c.JSON(http.StatusOK, object{"db": "ok"})
}

// Readiness says whether the server takes runs.
type Readiness struct {
	Ready   bool     `json:"ready"`
	Status  string   `json:"status"`
	Reasons []string `json:"reasons,omitempty"`
}

func (a *API) readiness(c *route.Call) error {
	var reasons []string
	if a.Runs.Draining() {
		reasons = append(reasons, "shutting_down")
	}
	if a.Ping(c.Context()) != nil {
		reasons = append(reasons, "database_unavailable")
	}
	if reasons != nil {
		return c.JSON(http.StatusServiceUnavailable, Readiness{Status: "not_ready", Reasons: reasons})
	}
	return c.JSON(http.StatusOK, Readiness{Ready: true, Status: "ready"})
}

func (a *API) discovery(c *route.Call) error {
	c.AllowCaching()
	base := c.BaseURL()
	workersURL, workers := a.DescribeWorkers(base)
	return c.JSON(http.StatusOK, object{
		"name": "OpenLinker", "version": "v1", "runtime": workers,
		"base_urls": object{"api": base, "web": cmp.Or(a.FrontendURL, base), "runtime": workersURL},
	})
}

//go:embed guides
var guides embed.FS

// guide serves instructions that an agent can read and follow.
func guide(name string) func(*route.Call) error {
	return func(c *route.Call) error {
		text, err := guides.ReadFile("guides/" + name)
		if err != nil {
			return err
		}
		c.AllowCaching()
		return c.Send(http.StatusOK, "text/plain; charset=utf-8", bytes.ReplaceAll(text, []byte("{{base}}"), []byte(c.BaseURL())))
	}
}

func sendPage(c *route.Call, status int, page web.Page) error {
	page.BaseURL = c.BaseURL()
	html, err := page.Render()
	if err != nil {
		return err
	}
	c.W.Header().Set("Content-Security-Policy", web.Policy)
	c.W.Header().Set("Referrer-Policy", "same-origin") // the set-up link holds a secret
	return c.Send(status, "text/html; charset=utf-8", html)
}

func (a *API) home(c *route.Call) error { return sendPage(c, http.StatusOK, web.Page{}) }

func (a *API) setUpForm(c *route.Call) error {
	if err := a.Accounts.CheckSetUpSecret(c.Query("token"), c.Source()); err != nil {
		return sendRefusal(c, err, nil)
	}
	return sendPage(c, http.StatusOK, web.Page{Form: &web.SetUpForm{Token: c.Query("token")}})
}

func (a *API) submitSetUpForm(c *route.Call) error {
	c.R.Body = http.MaxBytesReader(c.W, c.R.Body, 16<<10)
	if c.R.ParseForm() != nil {
		return sendRefusal(c, fault.BadRequest.New("the form could not be read; open the set-up link again"), nil)
	}
	form, profile := readSetUpForm(c.R.PostForm)
	session, err := a.Accounts.SetUp(c.Context(), form.Token, profile, c.Source())
	if err != nil {
		if a.Accounts.CheckSetUpSecret(form.Token, c.Source()) != nil {
			form = nil // correcting it would not help
		}
		return sendRefusal(c, err, form)
	}
	return sendPage(c, http.StatusOK, web.Page{SetUpAs: session.User.Email})
}

func readSetUpForm(fields url.Values) (*web.SetUpForm, account.Profile) {
	form := &web.SetUpForm{Token: fields.Get("token"), Email: fields.Get("email"), DisplayName: fields.Get("display_name")}
	return form, account.Profile{Email: form.Email, DisplayName: form.DisplayName, Password: fields.Get("password")}
}

func sendRefusal(c *route.Call, err error, form *web.SetUpForm) error {
	refusal := fault.From(err)
	return cmp.Or(sendPage(c, route.StatusOf(refusal), web.Page{Problem: refusal.Message, Form: form}), err)
}
