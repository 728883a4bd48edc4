package rest

import (
	"cmp"
	"net/http"
	"strconv"

	"patchbay/app/agent"
	"patchbay/app/audit"
	"patchbay/app/fault"
	"patchbay/proto/route"
	"patchbay/store"
)

// Reloaded says what a reload did.
type Reloaded struct {
	Agents int `json:"agents"`
	// NeedRestart lists the settings that the file has changed, and that only a start reads.
	NeedRestart []string `json:"need_restart"`
}

func (a *API) reload(c *route.Call) error {
	if err := a.Audit.Record(c.Caller, audit.Action{Type: audit.ReloadRequested}); err != nil {
		return err
	}
	reloaded, err := a.Reload(c.Context())
	if err != nil {
		return err
	}
	return c.JSON(http.StatusOK, reloaded)
}

// AuditEvent is one entry of the audit trail.
type AuditEvent struct {
	Seq     int64      `json:"seq"`
	ID      string     `json:"id"`
	Type    string     `json:"type"`
	Time    store.Time `json:"time"`
	RunID   store.ID   `json:"run_id,omitzero"`
	UserID  store.ID   `json:"user_id,omitzero"`
	AgentID store.ID   `json:"agent_id,omitzero"`
	audit.Details
}

// AuditPage is a stretch of the trail.
type AuditPage struct {
	Items []AuditEvent `json:"items"`
}

func (a *API) auditFilter(c *route.Call) (filter store.AuditFilter, err error) {
	position := func(name string) int64 {
		seq, problem := strconv.ParseUint(cmp.Or(c.Query(name), "0"), 10, 63)
		if problem != nil {
			err = fault.BadRequest.New("%s must be the seq of an event", name)
		}
		return int64(seq)
	}
	filter.Type, filter.OldestFirst = c.Query("type"), c.Query("after") != ""
	filter.ActionsOnly = c.Query("actions") == "true"
	filter.Limit, err = pageSize(c, "limit", 100, 1000)
	filter.After, filter.Before = position("after"), position("before")
	if cmp.Or(filter.RunID.UnmarshalText([]byte(c.Query("run_id"))), filter.UserID.UnmarshalText([]byte(c.Query("user_id")))) != nil {
		return filter, fault.BadRequest.New("run_id and user_id must be UUIDs")
	}
	if ref := c.Query("agent"); ref != "" {
		target, err := a.Agents.Find(c.Context(), ref)
		if target == nil {
			return filter, cmp.Or(err, agent.NotFound(ref))
		}
		filter.AgentID = target.ID
	}
	return filter, err
}

func (a *API) readAudit(c *route.Call) error {
	filter, err := a.auditFilter(c)
	if err != nil {
		return err
	}
	events, err := a.Audit.Read(c.Context(), c.Caller, filter)
	page := AuditPage{Items: make([]AuditEvent, len(events))}
	for i, e := range events {
		details, unreadable := audit.DetailsOf(e)
		page.Items[i], err = AuditEvent{e.Seq, audit.EventID(e), e.Type, e.CreatedAt, e.RunID, e.UserID, e.AgentID, details}, cmp.Or(err, unreadable)
	}
	if err != nil {
		return err
	}
	return c.JSON(http.StatusOK, &page)
}
