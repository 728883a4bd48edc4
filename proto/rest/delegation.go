package rest

import (
	"net/http"

	"patchbay/app/agent"
	"patchbay/app/fault"
	"patchbay/app/run"
	"patchbay/proto/route"
	"patchbay/store"
)

func callPolicyView(l *store.Listing) object {
	return object{"agent_id": l.ID, "callable_by": l.CallableBy, "updated_at": l.UpdatedAt}
}

func (a *API) getCallPolicy(c *route.Call, id store.ID) error {
	detail, err := a.Agents.OwnDetail(c.Context(), c.Caller, id.String())
	if err != nil {
		return err
	}
	return c.JSON(http.StatusOK, callPolicyView(detail.Listing))
}

func (a *API) setCallPolicy(c *route.Call, id store.ID) error {
	var body agent.Spec
	if err := c.Decode(&body); err != nil {
		return err
	}
	if body.CallableBy == "" {
		return fault.Invalid.New("callable_by is required")
	}
	updated, err := a.Agents.Update(c.Context(), c.Caller, id.String(), agent.Spec{CallableBy: body.CallableBy})
	return send(c, http.StatusOK, callPolicyView, updated, err)
}

// kinView is what parents and children both show.
func kinView(r *store.Run, agents map[string]*store.Agent) object {
	view := object{"status": r.Status, "source": r.Source, "started_at": r.CreatedAt}
	for role, named := range agents {
		view[role+"_agent_id"], view[role+"_agent_slug"], view[role+"_agent_name"] = named.ID, named.Slug, named.Name
		view[role+"_agent_tags"], view[role+"_skills"] = []string(named.Tags), named.Skills
	}
	if r.Ended() {
		view["finished_at"], view["duration_ms"] = r.FinishedAt, r.DurationMS
	}
	if context := run.ContextOf(r); context != nil {
		view["a2a_context"] = &context.PublicContext
	}
	return view
}

func childView(r *run.Relative) object {
	view := kinView(r.Run, map[string]*store.Agent{"caller": r.Caller, "target": r.Agent})
	view["child_run_id"], view["parent_run_id"], view["reason"] = r.ID, r.ParentID, run.ContextOf(r.Run).Reason
	view["cost_cents"], view["billing_mode"] = 0, run.BillingMode
	if len(r.Children) > 0 {
		view["children"] = viewAll(r.Children, childView)
	}
	return view
}

func (a *API) listChildren(c *route.Call, id store.ID) error {
	children, err := a.Runs.Children(c.Context(), c.Caller, id)
	if err != nil {
		return err
	}
	return c.JSON(http.StatusOK, object{"parent_run_id": id, "items": viewAll(children, childView)})
}

func parentView(p *run.Parent) object {
	view := kinView(&p.Run, map[string]*store.Agent{"caller": p.Agent})
	view["parent_run_id"], view["active_agent_token_count"] = p.ID, p.ActiveTokens
	view["child_count"], view["successful_child_count"], view["running_child_count"] = p.Children, p.Successful, p.Running
	return view
}

func (a *API) listParents(c *route.Call) error {
	page := askedNumberedPage(c, 10, 50)
	text, err := searchText(c)
	if err != nil {
		return err
	}
	list, err := a.Runs.Parents(c.Context(), c.Caller, text, page)
	if err != nil {
		return err
	}
	return c.JSON(http.StatusOK, numberedPage(list, page, parentView))
}
