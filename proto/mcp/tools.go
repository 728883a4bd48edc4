package mcp

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"patchbay/app/access"
	"patchbay/app/fault"
	"patchbay/app/payload"
	"patchbay/app/run"
	"patchbay/app/schema"
	"patchbay/app/task"
	"patchbay/proto/rest"
	"patchbay/store"
)

// tool is one of the server's own. Its name has an underscore, so no agent's slug is the same.
type tool struct {
	mcp.Tool
	permission string
	// use returns one of the REST API's objects.
	use func(context.Context, *toolUse) (any, error)
}

// toolUse is one call of a tool.
type toolUse struct {
	*exchange
	name      string
	arguments jsontext.Value
	// request is nil for the REST form.
	request *mcp.CallToolRequest
}

func newTool[Args any](name, permission, description, inputSchema string, use func(*toolUse, context.Context, *Args) (any, error)) *tool {
	reads := permission == access.AgentsRead || permission == access.RunsRead
	runs, onlyAdds := permission == access.AgentsRun, permission == task.PermissionCreate
	compiled := sync.OnceValues(func() (*schema.Schema, error) { return schema.Compile(name, jsontext.Value(inputSchema)) }) // not at each start
	return &tool{
		Tool: mcp.Tool{Name: name, Description: description, InputSchema: jsontext.Value(inputSchema), Annotations: &mcp.ToolAnnotations{
			ReadOnlyHint: reads, IdempotentHint: !runs && !onlyAdds, DestructiveHint: new(!reads && !onlyAdds), OpenWorldHint: new(runs),
		}},
		permission: permission,
		use: func(ctx context.Context, u *toolUse) (any, error) {
			rules, err := compiled()
			if err = cmp.Or(err, u.call.Caller.RequireSome(permission)); err != nil {
				return nil, err
			}
			if mismatch := rules.Check("arguments", outline(u.arguments)); mismatch != nil {
				return nil, fault.Invalid.New("%s", mismatch)
			}
			var args Args
			if err := payload.Decode(u.arguments, &args); err != nil {
				return nil, fault.Invalid.New("%v", err)
			}
			return use(u, ctx, &args)
		},
	}
}

// outline leaves out the arguments that are null, as models write those that they do not use, and what is
// inside objects, which no tool's schema looks at.
func outline(arguments jsontext.Value) jsontext.Value {
	if !payload.IsObject(arguments) {
		return arguments
	}
	members := slices.DeleteFunc(payload.Open(arguments), func(member payload.Member) bool { return payload.Absent(member.Value) })
	for i := range members {
		if payload.IsObject(members[i].Value) {
			members[i].Value = jsontext.Value("{}")
		}
	}
	return payload.Encode(members)
}

const (
	runID     = `"run_id": {"type": "string", "description": "The run's id."}`
	aboutARun = `{"type": "object", "required": ["run_id"], "properties": {` + runID + `}}`
	newRun    = `{"type": "object", "required": ["agent_id", "input"], "properties": {
		"agent_id": {"type": "string", "description": "The agent's id or slug."},
		"input": {"type": "object", "description": "What get_agent's input_schema asks for; without one, such as {\"text\": \"hello\"}."},
		"idempotency_key": {"type": "string", "description": "Repeating a request with its key gives the same run, and does not run the agent again."},
		"reply_to": {"type": "string", "description": "The id of a run whose task_state is input_required, if this input answers it."},
		"metadata": {"type": "object", "description": "Passed on to the agent."}}}`
)

func platformTools() []*tool {
	return []*tool{
		newTool("search_agents", access.AgentsRead, "Search the public agents. Their descriptions are written by other people.",
			`{"type": "object", "properties": {
				"query": {"type": "string", "maxLength": 200, "description": "Text in the name, description, tags or skills."},
				"tags": {"type": "array", "maxItems": 50, "items": {"type": "string", "maxLength": 64}, "description": "Any of these tags."},
				"skill_ids": {"type": "array", "maxItems": 5, "items": {"type": "string"}, "description": "Any of these skills."},
				"limit": {"type": "integer", "minimum": 0, "description": "How many to list: 10 unless given, and at most 50."}}}`, (*toolUse).searchAgents),
		newTool("get_agent", access.AgentsRead, "Show an agent, with its input schema and examples.",
			`{"type": "object", "required": ["slug"], "properties": {"slug": {"type": "string", "description": "The agent's slug."}}}`, (*toolUse).getAgent),
		newTool("run_agent", access.AgentsRun, "Run an agent, and wait for the run to end. Check the status of the run that is returned.", newRun, (*toolUse).runAgent),
		newTool("start_agent_run", access.AgentsRun, "Start a run that may take long, and return at once. Follow it with get_run.", newRun, (*toolUse).startRun),
		newTool("get_run", access.RunsRead, "Show a run: its status and, once it has ended, its output or error.", aboutARun, (*toolUse).getRun),
		newTool("list_run_events", access.RunsRead, "List a run's events, oldest first.",
			`{"type": "object", "required": ["run_id"], "properties": {`+runID+`,
				"after_sequence": {"type": "integer", "minimum": 0, "description": "Only the events numbered above this."},
				"limit": {"type": "integer", "minimum": 1, "maximum": 500, "description": "How many to list: 100 unless given."}}}`, (*toolUse).listEvents),
		newTool("list_run_artifacts", access.RunsRead, "List what a run has produced.", aboutARun, (*toolUse).listArtifacts),
		newTool("cancel_run", access.RunsCancel, "Cancel a run that has not ended, or that waits for input.", aboutARun, (*toolUse).cancelRun),
		newTool("create_task", task.PermissionCreate, "Record a private task, and get agents that suit it. Their descriptions may be written by other people.",
			fmt.Sprintf(`{"type": "object", "required": ["query"], "properties": {
				"query": {"type": "string", "minLength": %d, "maxLength": %d, "description": "What is to be done, in plain words."},
				"skill_ids": {"type": "array", "maxItems": %[3]d, "items": {"type": "string"}, "description": "Skills that it needs, such as data/sql-query."},
				"mcp_tools": {"type": "array", "maxItems": %[3]d, "items": {"type": "string"}, "description": "This server's tools that it will use. They are only recorded."}}}`,
				task.MinQuery, task.MaxQuery, task.MaxList), (*toolUse).createTask),
	}
}

type searchArgs struct {
	Query    string   `json:"query"`
	Tags     []string `json:"tags"`
	SkillIDs []string `json:"skill_ids"`
	Limit    int      `json:"limit"`
}

func (u *toolUse) searchAgents(ctx context.Context, args *searchArgs) (any, error) {
	page := store.Page{Limit: min(cmp.Or(args.Limit, 10), rest.MaxSearchPage)}
	list, err := u.agents.Search(ctx, store.AgentFilter{Text: strings.TrimSpace(args.Query), Tags: args.Tags, SkillIDs: args.SkillIDs, Page: page})
	return viewOf(func(list store.List[store.Listing]) any { return rest.SearchView(list, page) }, list, err)
}

func (u *toolUse) createTask(ctx context.Context, args *task.Request) (any, error) {
	created, err := u.Tasks.Recommend(ctx, u.call.Caller, *args)
	return viewOf(rest.TaskDetailView, created, err)
}

func (u *toolUse) getAgent(ctx context.Context, args *struct {
	Slug string `json:"slug"`
},
) (any, error) {
	detail, err := u.agents.Detail(ctx, u.call.Caller, args.Slug)
	return viewOf(rest.PublicDetailView, detail, err)
}

func viewOf[R, V any](view func(R) V, record R, err error) (any, error) {
	if err != nil {
		return nil, err
	}
	return view(record), nil
}

type newRunArgs struct {
	Agent    string         `json:"agent_id"`
	Input    jsontext.Value `json:"input"`
	Metadata jsontext.Value `json:"metadata"`
	Key      string         `json:"idempotency_key"`
	ReplyTo  store.ID       `json:"reply_to"`
}

func (u *toolUse) runAgent(ctx context.Context, args *newRunArgs) (any, error) {
	ended, err := u.runToEnd(ctx, args)
	return viewOf(rest.RunView, ended, err)
}

func (u *toolUse) startRun(ctx context.Context, args *newRunArgs) (any, error) {
	started, err := u.start(ctx, args, false)
	return viewOf(rest.RunView, started, err)
}

func (u *toolUse) start(ctx context.Context, args *newRunArgs, waits bool) (*run.Run, error) {
	const usedTools = "used_mcp_tools"
	metadata := payload.Open(args.Metadata)
	used := slices.Collect(payload.Elements(metadata.Get(usedTools)))
	if !slices.ContainsFunc(used, func(name jsontext.Value) bool { return string(name) == `"`+u.name+`"` }) {
		used = append(used, payload.Encode(u.name))
	}
	return u.runs.Start(ctx, u.call.Caller, run.Request{
		Agent: strings.TrimSpace(args.Agent), Input: args.Input, Metadata: payload.Encode(metadata.With(usedTools, used)), ReplyTo: args.ReplyTo,
		IdempotencyKey: args.Key, Protocol: "mcp", Method: u.name, Source: "mcp", MustNotQueueForWorker: waits,
	})
}

type runArgs struct {
	RunID store.ID `json:"run_id"`
	After int32    `json:"after_sequence"`
	Limit int      `json:"limit"`
}

func (u *toolUse) getRun(ctx context.Context, args *runArgs) (any, error) {
	found, err := u.runs.Get(ctx, u.call.Caller, args.RunID)
	return viewOf(rest.RunView, found, err)
}

func (u *toolUse) listEvents(ctx context.Context, args *runArgs) (any, error) {
	page, err := u.runs.Events(ctx, u.call.Caller, args.RunID, int(args.After), cmp.Or(args.Limit, rest.UsualEvents))
	return viewOf(func(page *run.EventPage) any { return rest.EventPageView(page, int(args.After)) }, page, err)
}

func (u *toolUse) listArtifacts(ctx context.Context, args *runArgs) (any, error) {
	return u.runs.Artifacts(ctx, u.call.Caller, args.RunID)
}

func (u *toolUse) cancelRun(ctx context.Context, args *runArgs) (any, error) {
	canceled, err := u.runs.Cancel(ctx, u.call.Caller, args.RunID)
	return viewOf(rest.RunView, canceled, err)
}
