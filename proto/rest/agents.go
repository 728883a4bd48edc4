package rest

import (
	"cmp"
	"net/http"
	"slices"
	"strings"

	"patchbay/app/agent"
	"patchbay/app/fault"
	"patchbay/proto/route"
	"patchbay/store"
)

// askedSkills reads a list's filter by skill, which has two names.
func askedSkills(c *route.Call) ([]string, error) {
	one, oneErr := commaList(c, "skill")
	other, err := commaList(c, "skill_ids")
	return append(one, other...), cmp.Or(oneErr, err)
}

func (a *API) searchAgents(c *route.Call) error {
	page := askedNumberedPage(c, 12, MaxSearchPage)
	text, textErr := searchText(c)
	skills, skillsErr := askedSkills(c)
	tags, err := commaList(c, "tags")
	if err = cmp.Or(textErr, skillsErr, err); err != nil {
		return err
	}
	filter := store.AgentFilter{Text: text, Tags: tags, SkillIDs: skills, Page: page}
	if slices.Contains([]string{"1", "true", "yes", "y", "on"}, strings.ToLower(c.Query("callable_only"))) {
		filter.State = "online"
	}
	list, err := a.Agents.Search(c.Context(), filter)
	if err != nil {
		return err
	}
	return c.JSON(http.StatusOK, SearchView(list, page))
}

// MaxSearchPage is the largest page of public agents.
const MaxSearchPage = 50

// SearchView shows a page of public agents.
func SearchView(list store.List[store.Listing], page store.Page) NumberedPage[Listing] {
	return numberedPage(list, page, listingView)
}

func (a *API) checkSlug(c *route.Call) error {
	slug := c.Query("slug")
	if slug == "" {
		return fault.BadRequest.New("give the slug to check, as ?slug=")
	}
	available, err := a.Agents.SlugAvailable(c.Context(), slug)
	if err != nil {
		return err
	}
	return c.JSON(http.StatusOK, object{"slug": slug, "available": available})
}

func (a *API) publicAgent(c *route.Call) error {
	detail, err := a.Agents.Detail(c.Context(), nil, c.Param(0))
	return send(c, http.StatusOK, PublicDetailView, detail, err)
}

func (a *API) listAgents(c *route.Call) error {
	page, _ := askedOffsetPage(c, 25, 100)
	text, textErr := searchText(c)
	skills, err := askedSkills(c)
	if err = cmp.Or(textErr, err); err != nil {
		return err
	}
	filter := store.AgentFilter{Text: text, SkillIDs: skills, State: c.Query("status"), SortBy: c.Query("sort_by"), Page: page}
	if visibility := c.Query("visibility"); visibility != "all" {
		filter.Visibility = visibility
	}
	if certification := c.Query("certification_status"); certification != "all" {
		filter.Certification = certification
	}
	list, counts, err := a.Agents.Mine(c.Context(), c.Caller, filter)
	if err != nil {
		return err
	}
	return c.JSON(http.StatusOK, struct {
		OffsetPage[Agent]
		Counts object `json:"counts"`
	}{offsetPage(list, page, agentView), object{
		"total": counts.Total, "online": counts.Online, "public": counts.Public, "unlisted": counts.Unlisted,
		"private": counts.Private, "pending": counts.Pending,
	}})
}

func (a *API) createAgent(c *route.Call) error {
	var body agent.Spec
	if err := c.Decode(&body); err != nil {
		return err
	}
	created, err := a.Agents.Create(c.Context(), c.Caller, body)
	return send(c, http.StatusCreated, agentView, created, err)
}

// Imported is the answer to an import.
type Imported struct {
	Items []Agent `json:"items"`
	// Notes say what was left out, and why.
	Notes []string `json:"notes"`
}

func (a *API) importAgents(c *route.Call) error {
	var body agent.Spec
	if err := c.Decode(&body); err != nil {
		return err
	}
	added, notes, err := a.Agents.Import(c.Context(), c.Caller, body)
	if err != nil {
		return err
	}
	return c.JSON(http.StatusCreated, Imported{viewAll(added, agentView), notes})
}

func (a *API) registerAgent(c *route.Call) error {
	var body struct {
		agent.Spec
		Token       string   `json:"agent_token"`
		AbilityTags []string `json:"ability_tags"`
	}
	if err := c.Decode(&body); err != nil {
		return err
	}
	if len(body.Tags) == 0 {
		body.Tags = body.AbilityTags
	}
	created, token, err := a.Agents.Register(c.Context(), cmp.Or(strings.TrimSpace(body.Token), c.Bearer()), c.Source(), body.Spec)
	if err != nil {
		return err
	}
	return c.JSON(http.StatusCreated, object{"agent": agentView(created), "agent_token": agentTokenView(token)})
}

func (a *API) agentBySlug(c *route.Call) error {
	detail, err := a.Agents.OwnDetail(c.Context(), c.Caller, c.Param(0))
	return send(c, http.StatusOK, ownDetailView, detail, err)
}

func (a *API) getAgent(c *route.Call, id store.ID) error {
	detail, err := a.Agents.OwnDetail(c.Context(), c.Caller, id.String())
	return send(c, http.StatusOK, ownDetailView, detail, err)
}

func (a *API) updateAgent(c *route.Call, id store.ID) error {
	var body agent.Spec
	if err := c.Decode(&body); err != nil {
		return err
	}
	updated, err := a.Agents.Update(c.Context(), c.Caller, id.String(), body)
	return send(c, http.StatusOK, agentView, updated, err)
}

func (a *API) setVisibility(c *route.Call, id store.ID) error {
	var body agent.Spec
	if err := c.Decode(&body); err != nil {
		return err
	}
	if body.Visibility == "" {
		return fault.Invalid.New("visibility is required")
	}
	updated, err := a.Agents.Update(c.Context(), c.Caller, id.String(), agent.Spec{Visibility: body.Visibility})
	return send(c, http.StatusOK, agentView, updated, err)
}

func (a *API) disableAgent(c *route.Call, id store.ID) error {
	if err := a.Agents.Disable(c.Context(), c.Caller, id.String()); err != nil {
		return err
	}
	return c.JSON(http.StatusOK, object{"status": "disabled"})
}
