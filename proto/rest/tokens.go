package rest

import (
	"cmp"
	"net/http"

	"patchbay/app/access"
	"patchbay/app/account"
	"patchbay/app/fault"
	"patchbay/proto/route"
	"patchbay/store"
)

// Grant is one of a User Token's grants.
type Grant struct {
	Permission   string   `json:"permission"`
	ResourceType string   `json:"resource_type"`
	ResourceID   store.ID `json:"resource_id,omitzero"`
	Constraints  struct{} `json:"constraints"`
}

func grantView(grant store.Grant) Grant {
	permission, _ := access.Describe(grant.Permission)
	return Grant{Permission: grant.Permission, ResourceType: permission.ResourceType, ResourceID: grant.ResourceID}
}

// UserToken is a User Token. Its secret is there only in the answer that creates it.
type UserToken struct {
	ID         store.ID    `json:"id"`
	UserID     store.ID    `json:"user_id,omitzero"`
	Name       string      `json:"name"`
	Prefix     string      `json:"prefix"`
	Grants     []Grant     `json:"grants"`
	Scopes     []string    `json:"scopes"`
	Declared   bool        `json:"declared"`
	ExpiresAt  *store.Time `json:"expires_at"`
	LastUsedAt *store.Time `json:"last_used_at"`
	RevokedAt  *store.Time `json:"revoked_at"`
	CreatedAt  store.Time  `json:"created_at"`
	UpdatedAt  store.Time  `json:"updated_at,omitzero"`
	Secret     string      `json:"plaintext_token,omitzero"`
}

func orNull(t store.Time) *store.Time {
	if t == 0 {
		return nil
	}
	return &t
}

func userTokenView(t *store.Token) UserToken {
	return UserToken{
		ID: t.ID, UserID: t.UserID, Name: t.Name, Prefix: t.Prefix, Grants: viewAll(t.Grants, grantView), Scopes: access.Scopes(t.Grants),
		Declared: t.Declared, ExpiresAt: orNull(t.ExpiresAt), LastUsedAt: orNull(t.LastUsedAt), RevokedAt: orNull(t.RevokedAt),
		CreatedAt: t.CreatedAt, UpdatedAt: t.UpdatedAt,
	}
}

// AgentToken is an Agent Token. Its secret is there only in the answer that creates it.
type AgentToken struct {
	ID         store.ID   `json:"id"`
	AgentID    store.ID   `json:"agent_id,omitzero"`
	Name       string     `json:"name"`
	Prefix     string     `json:"prefix"`
	Status     string     `json:"status"`
	Scopes     []string   `json:"scopes"`
	ExpiresAt  store.Time `json:"expires_at,omitzero"`
	RedeemedAt store.Time `json:"redeemed_at,omitzero"`
	RevokedAt  store.Time `json:"revoked_at,omitzero"`
	LastUsedAt store.Time `json:"last_used_at,omitzero"`
	CreatedAt  store.Time `json:"created_at"`
	Secret     string     `json:"plaintext_token,omitzero"`
}

func agentTokenView(t *store.Token) AgentToken {
	status := "active_runtime"
	if t.RevokedAt != 0 {
		status = "revoked"
	} else if t.AgentID.IsZero() {
		status = "pending_registration"
	}
	return AgentToken{
		ID: t.ID, AgentID: t.AgentID, Name: t.Name, Prefix: t.Prefix, Status: status, Scopes: access.Scopes(t.Grants),
		ExpiresAt: t.ExpiresAt, RedeemedAt: t.RedeemedAt, RevokedAt: t.RevokedAt, LastUsedAt: t.LastUsedAt, CreatedAt: t.CreatedAt,
	}
}

type tokenPage[V any] struct {
	OffsetPage[V]
	SortBy  string `json:"sort_by"`
	SortDir string `json:"sort_dir"`
	HasMore bool   `json:"has_more"`
}

func sendTokens[V any](c *route.Call, view func(*store.Token) V, find func(store.TokenFilter) (store.List[store.Token], error)) error {
	page, pageErr := askedOffsetPage(c, 10, 50)
	text, textErr := searchText(c)
	status, statusErr := choice(c, "status", "all", "active", "revoked", "expired")
	sortBy, sortErr := choice(c, "sort_by", "created_at", "last_used_at", "expires_at", "name", "status")
	sortDir, dirErr := choice(c, "sort_dir", "desc", "asc")
	if err := cmp.Or(pageErr, textErr, statusErr, sortErr, dirErr); err != nil {
		return err
	}
	list, err := find(store.TokenFilter{Status: status, Text: text, SortBy: sortBy, Ascending: sortDir == "asc", Page: page})
	if err != nil {
		return err
	}
	return c.JSON(http.StatusOK, tokenPage[V]{offsetPage(list, page, view), sortBy, sortDir, page.Offset+len(list.Items) < list.Total})
}

func (a *API) listUserTokens(c *route.Call) error {
	return sendTokens(c, userTokenView, func(filter store.TokenFilter) (store.List[store.Token], error) {
		return a.Accounts.UserTokens(c.Context(), c.Caller, filter)
	})
}

func (a *API) issueUserToken(c *route.Call) error {
	var body account.TokenSpec
	if err := c.Decode(&body); err != nil {
		return err
	}
	issued, err := a.Accounts.IssueUserToken(c.Context(), c.Caller, body)
	if err != nil {
		return err
	}
	view := userTokenView(issued.Token)
	view.Secret = issued.Secret
	return c.JSON(http.StatusCreated, view)
}

func (a *API) getUserToken(c *route.Call, id store.ID) error {
	token, err := a.Accounts.UserToken(c.Context(), c.Caller, id)
	return send(c, http.StatusOK, userTokenView, token, err)
}

func (a *API) narrowUserToken(c *route.Call, id store.ID) error {
	var body account.TokenSpec
	if err := c.Decode(&body); err != nil {
		return err
	}
	token, err := a.Accounts.NarrowUserToken(c.Context(), c.Caller, id, body)
	return send(c, http.StatusOK, userTokenView, token, err)
}

func (a *API) revokeUserToken(c *route.Call, id store.ID) error {
	return sendNothing(c, a.Accounts.RevokeUserToken(c.Context(), c.Caller, id))
}

func (a *API) listAgentTokens(c *route.Call) error {
	return sendTokens(c, agentTokenView, func(filter store.TokenFilter) (store.List[store.Token], error) {
		if err := filter.AgentID.UnmarshalText([]byte(c.Query("agent_id"))); err != nil {
			return store.List[store.Token]{}, fault.BadRequest.New("agent_id: %v", err)
		}
		return a.Accounts.AgentTokens(c.Context(), c.Caller, filter)
	})
}

func (a *API) issueAgentToken(c *route.Call) error {
	var body account.AgentTokenSpec
	if err := c.Decode(&body); err != nil {
		return err
	}
	issued, err := a.Accounts.IssueAgentToken(c.Context(), c.Caller, body)
	if err != nil {
		return err
	}
	view := agentTokenView(issued.Token)
	view.Secret = issued.Secret
	return c.JSON(http.StatusCreated, view)
}

func (a *API) revokeAgentToken(c *route.Call, id store.ID) error {
	return sendNothing(c, a.Accounts.RevokeAgentToken(c.Context(), c.Caller, id))
}

func (a *API) introspect(c *route.Call) error {
	if a.InternalToken == "" || !account.SameSecret(c.R.Header.Get("X-OpenLinker-Internal-Token"), a.InternalToken) {
		return a.Accounts.RefuseUnknown(c.Source())
	}
	var body struct {
		Token string `json:"token"`
	}
	if err := c.Decode(&body); err != nil {
		return err
	}
	holder, err := a.Accounts.Introspect(c.Context(), body.Token)
	if err != nil {
		return err
	}
	if holder == nil {
		return c.JSON(http.StatusOK, object{"active": false})
	}
	token := userTokenView(holder.Token)
	answer := object{
		"active": true, "issuer_instance_id": a.InstanceID, "token_id": token.ID, "user_id": token.UserID,
		"permissions": token.Scopes, "grants": token.Grants,
	}
	if token.ExpiresAt != nil {
		answer["expires_at"] = token.ExpiresAt
	}
	return c.JSON(http.StatusOK, answer)
}
