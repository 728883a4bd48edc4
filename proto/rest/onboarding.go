package rest

import (
	"fmt"
	"net/http"

	"github.com/go-json-experiment/json/jsontext"

	"patchbay/app/agent"
	"patchbay/app/check"
	"patchbay/proto/route"
	"patchbay/store"
)

func (a *API) publishCapability(c *route.Call, id store.ID) error {
	var body agent.CapabilitySpec
	if err := c.Decode(&body); err != nil {
		return err
	}
	published, err := a.Agents.Publish(c.Context(), c.Caller, id.String(), body)
	return send(c, http.StatusOK, capabilityView, published, err)
}

func (a *API) addExample(c *route.Call, id store.ID) error {
	var body agent.ExampleSpec
	if err := c.Decode(&body); err != nil {
		return err
	}
	example, err := a.Agents.AddExample(c.Context(), c.Caller, id.String(), body)
	return send(c, http.StatusCreated, exampleView, example, err)
}

func (a *API) deleteExample(c *route.Call, id store.ID) error {
	example, err := c.ID(1)
	if err != nil {
		return err
	}
	if err := a.Agents.DeleteExample(c.Context(), c.Caller, id.String(), example); err != nil {
		return err
	}
	return c.JSON(http.StatusOK, object{"status": "deleted"})
}

func verdict(problem string) string {
	if problem != "" {
		return "fail"
	}
	return "pass"
}

type onboardingStatus struct {
	AgentID          store.ID   `json:"agent_id"`
	EndpointSet      bool       `json:"endpoint_set"`
	CapabilitiesSet  bool       `json:"capabilities_set"`
	ExamplesSet      bool       `json:"examples_set"`
	DryRunPassed     bool       `json:"dry_run_passed"`
	DryRunLastResult string     `json:"dry_run_last_result"`
	DryRunError      string     `json:"dry_run_error,omitzero"`
	DryRunAt         store.Time `json:"dry_run_at,omitzero"`
	UpdatedAt        store.Time `json:"updated_at"`
}

func (a *API) onboarding(c *route.Call, id store.ID) error {
	d, err := a.Agents.OwnDetail(c.Context(), c.Caller, id.String())
	if err != nil {
		return err
	}
	status := onboardingStatus{
		AgentID: d.ID, CapabilitiesSet: d.Capability != nil, ExamplesSet: len(d.Examples) > 0,
		EndpointSet:      true, // an agent that needs one cannot be saved without it
		DryRunLastResult: "pending", DryRunError: d.CheckError, DryRunAt: d.CheckedAt, UpdatedAt: max(d.UpdatedAt, d.CheckedAt),
	}
	if d.CheckedAt != 0 {
		status.DryRunPassed, status.DryRunLastResult = d.CheckError == "", verdict(d.CheckError)
	}
	return c.JSON(http.StatusOK, struct {
		Status onboardingStatus `json:"status"`
		Contract
		Availability Availability `json:"availability"`
	}{status, contractView(d), availabilityView(d.Health)})
}

// CheckRequest may give a check its input.
type CheckRequest struct {
	Input jsontext.Value `json:"input,omitzero"`
}

// CheckResult is what a check found.
type CheckResult struct {
	Result       string         `json:"result"`
	Error        string         `json:"error,omitzero"`
	Hop          string         `json:"failed_hop,omitzero"`
	Found        string         `json:"found,omitzero"`
	Output       jsontext.Value `json:"output,omitzero"`
	Availability Availability   `json:"availability"`
}

func checkView(r *check.Result) CheckResult {
	return CheckResult{verdict(r.Problem), r.Problem, r.Hop, r.Found, r.Output, availabilityView(r.Agent.Health)}
}

func (a *API) checkAgent(c *route.Call, id store.ID) error {
	var body CheckRequest
	if err := c.Decode(&body); err != nil {
		return err
	}
	result, err := a.Checks.Check(c.Context(), c.Caller, id.String(), body.Input)
	return send(c, http.StatusOK, checkView, result, err)
}

// Alert tells an owner that an agent's availability changed.
type Alert struct {
	ID                  store.ID   `json:"id"`
	AgentID             store.ID   `json:"agent_id"`
	AgentSlug           string     `json:"agent_slug"`
	AgentName           string     `json:"agent_name"`
	Type                string     `json:"type"`
	Severity            string     `json:"severity"`
	AvailabilityStatus  string     `json:"availability_status"`
	ConsecutiveFailures int        `json:"consecutive_failures"`
	Title               string     `json:"title"`
	Message             string     `json:"message"`
	LastError           string     `json:"last_error,omitzero"`
	ReadAt              store.Time `json:"read_at,omitzero"`
	CreatedAt           store.Time `json:"created_at"`
	UpdatedAt           store.Time `json:"updated_at"`
}

func alertView(a *store.Alert) Alert {
	view := Alert{
		ID: a.ID, AgentID: a.AgentID, AgentSlug: a.AgentSlug, AgentName: a.AgentName, Type: a.Type,
		AvailabilityStatus: a.Availability, ConsecutiveFailures: a.Failures, LastError: a.LastError,
		ReadAt: a.ReadAt, CreatedAt: a.CreatedAt, UpdatedAt: a.UpdatedAt,
		Severity: "info", Title: a.AgentName + " has recovered", Message: "It passed its latest check.",
	}
	if a.Type == store.AlertFailed {
		view.Severity, view.Title = "warning", a.AgentName+" is "+a.Availability
		view.Message = fmt.Sprintf("Failures in a row: %d. Try it with `patchbay agent check %s`.", a.Failures, a.AgentSlug)
	}
	if a.Availability == store.Unreachable {
		view.Severity = "critical"
	}
	return view
}

func (a *API) listAlerts(c *route.Call) error {
	limit, err := pageSize(c, "limit", 50, 100)
	if err != nil {
		return err
	}
	list, unread, err := a.Checks.Alerts(c.Context(), c.Caller, limit)
	if err != nil {
		return err
	}
	return c.JSON(http.StatusOK, object{"items": viewAll(list.Items, alertView), "total": list.Total, "unread": unread})
}

func (a *API) readAlert(c *route.Call, id store.ID) error {
	alert, err := a.Checks.ReadAlert(c.Context(), c.Caller, id)
	return send(c, http.StatusOK, alertView, alert, err)
}
