package rest

import (
	"net/http"
	"slices"

	"patchbay/app/access"
	"patchbay/app/fault"
	"patchbay/app/run"
	"patchbay/app/task"
	"patchbay/proto/route"
	"patchbay/store"
)

// Tasks is the part of the API about private tasks.
type Tasks struct {
	API   *API
	Tasks *task.Service
}

// Routes returns its rows of the route table.
func (t Tasks) Routes() []route.Route {
	return []route.Route{
		{Method: "GET", Path: Prefix + "/task-templates", Needs: route.Anyone, Handle: listTemplates},
		{Method: "POST", Path: Prefix + "/tasks/recommend", Needs: task.PermissionCreate, Handle: t.recommend},
		{Method: "GET", Path: Prefix + "/tasks/me", Needs: task.PermissionRead, Handle: t.listOwn},
		{Method: "GET", Path: Prefix + "/tasks/{id}", Needs: task.PermissionRead, Handle: t.get},
		{Method: "POST", Path: Prefix + "/tasks/{id}/choose", Needs: task.PermissionCreate, Handle: withID(t.choose)},
		{Method: "POST", Path: Prefix + "/tasks/{id}/run", Needs: task.PermissionRun, Handle: withID(t.run)},
		{Method: "GET", Path: Prefix + "/admin/tasks", Needs: access.Admin, Handle: t.listAll},
	}
}

func listTemplates(c *route.Call) error {
	return c.JSON(http.StatusOK, object{"items": viewAll(task.Templates, templateView)})
}

func (t Tasks) recommend(c *route.Call) error {
	var body task.Request
	if err := c.Decode(&body); err != nil {
		return err
	}
	created, err := t.Tasks.Recommend(c.Context(), c.Caller, body)
	return send(c, http.StatusOK, TaskDetailView, created, err)
}

func (t Tasks) get(c *route.Call) error {
	id, isID := store.ParseID(c.Param(0))
	if !isID {
		return fault.Missing(store.ErrNotFound, "task")
	}
	found, err := t.Tasks.Get(c.Context(), c.Caller, id)
	return send(c, http.StatusOK, TaskDetailView, found, err)
}

func (t Tasks) choose(c *route.Call, id store.ID) error {
	var body struct {
		AgentID store.ID `json:"agent_id"`
	}
	if err := c.Decode(&body); err != nil {
		return err
	}
	return sendNothing(c, t.Tasks.Choose(c.Context(), c.Caller, id, body.AgentID))
}

func (t Tasks) run(c *route.Call, id store.ID) error {
	var body task.RunRequest
	if err := c.Decode(&body); err != nil {
		return err
	}
	var before *store.PrivateTask
	started, status, err := t.API.newRun(c, 0, func(key string) (started *run.Run, err error) {
		if body.IdempotencyKey == "" {
			body.IdempotencyKey = key
		}
		before, started, err = t.Tasks.Run(c.Context(), c.Caller, id, body)
		return started, err
	})
	if err != nil {
		return err
	}
	return c.JSON(status, object{"task_id": id, "status": t.Tasks.StatusSince(c.Context(), before), "run": RunView(started)})
}

// knownWord reads a query parameter of a list that ignores the values that it does not know.
func knownWord(c *route.Call, name string, known ...string) string {
	if !slices.Contains(known, c.Query(name)) {
		return ""
	}
	return c.Query(name)
}

func askedTasks(c *route.Call, page store.Page) (store.PrivateTaskFilter, error) {
	text, err := searchText(c)
	return store.PrivateTaskFilter{
		Text: text, Status: knownWord(c, "status", store.PrivateTaskStatuses...), OldestFirst: c.Query("sort") == "created_asc", Page: page,
	}, err
}

func (t Tasks) listOwn(c *route.Call) error {
	const most = 50
	usual, _ := pageSize(c, "limit", 20, most)
	filter, err := askedTasks(c, askedNumberedPage(c, usual, most))
	if err != nil {
		return err
	}
	list, err := t.Tasks.Mine(c.Context(), c.Caller, filter)
	if err != nil {
		return err
	}
	return c.JSON(http.StatusOK, numberedPage(list, filter.Page, taskView))
}

func (t Tasks) listAll(c *route.Call) error {
	page, _ := askedOffsetPage(c, 25, 100)
	filter, err := askedTasks(c, page)
	if err != nil {
		return err
	}
	list, err := t.Tasks.All(c.Context(), c.Caller, filter)
	if err != nil {
		return err
	}
	return c.JSON(http.StatusOK, offsetPage(list, page, overseenTaskView))
}
