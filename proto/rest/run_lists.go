package rest

import (
	"cmp"
	"net/http"
	"strings"

	"patchbay/app/run"
	"patchbay/proto/route"
	"patchbay/store"
)

func askedRunPage(c *route.Call) store.Page { return askedNumberedPage(c, 20, 100) }

func (a *API) listRuns(c *route.Call) error {
	page := askedRunPage(c)
	list, err := a.Runs.List(c.Context(), c.Caller, run.Made, store.RunFilter{Page: page})
	if err != nil {
		return err
	}
	return c.JSON(http.StatusOK, numberedPage(list, page, summaryView))
}

func (a *API) listAgentRuns(c *route.Call, id store.ID) error {
	page := askedRunPage(c)
	list, err := a.Runs.ListReceived(c.Context(), c.Caller, id.String(), page)
	if err != nil {
		return err
	}
	return c.JSON(http.StatusOK, numberedPage(list, page, summaryView))
}

// filterChoice is choice, with "all" as the default, which it returns as "".
func filterChoice(c *route.Call, name string, allowed ...string) (string, error) {
	chosen, err := choice(c, name, append([]string{"all"}, allowed...)...)
	if chosen == "all" {
		return "", err
	}
	return chosen, err
}

func (a *API) listCallRecords(c *route.Call) error {
	view, viewErr := choice(c, "view", run.All, run.Made, run.Received)
	sort, sortErr := choice(c, "sort", "started_desc", "started_asc", "duration_desc", "duration_asc", "amount_desc", "amount_asc")
	status, statusErr := filterChoice(c, "status", store.Running, store.Success, store.Failed, store.TimedOut, store.Canceled)
	source, sourceErr := filterChoice(c, "source", "web", "api", "mcp")
	relation, relationErr := filterChoice(c, "relation", store.Direct, store.Parent, store.Child)
	text, textErr := searchText(c)
	if err := cmp.Or(viewErr, sortErr, statusErr, sourceErr, relationErr, textErr); err != nil {
		return err
	}
	filter := store.RunFilter{
		AgentSlug: c.Query("agent"), Status: status, Source: source, Relation: relation, Text: text, Page: askedRunPage(c),
		ByDuration: strings.HasPrefix(sort, "duration"), Ascending: strings.HasSuffix(sort, "asc"),
	}
	list, err := a.Runs.List(c.Context(), c.Caller, view, filter)
	if err != nil {
		return err
	}
	return c.JSON(http.StatusOK, struct {
		NumberedPage[CallRecord]
		View string `json:"view"`
		Sort string `json:"sort"`
	}{numberedPage(list, filter.Page, callRecordView), view, sort})
}

func (a *API) dashboard(c *route.Call) error {
	overview, err := a.Runs.Overview(c.Context(), c.Caller)
	if err != nil {
		return err
	}
	answer := object{
		"is_creator":  c.Caller.User.IsCreator,
		"usage":       object{"this_month_calls": overview.Made.ThisMonth, "total_calls": overview.Made.Total},
		"recent_runs": viewAll(overview.Recent, summaryView),
	}
	if c.Caller.User.IsCreator {
		answer["creator"] = creatorSummary(overview.Received, overview.Agents)
	}
	return c.JSON(http.StatusOK, answer)
}
