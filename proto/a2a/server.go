package a2a

import (
	"cmp"
	"context"
	"crypto/ed25519"
	"errors"
	"log/slog"
	"time"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2asrv"
	"github.com/go-json-experiment/json/jsontext"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"patchbay/app/access"
	"patchbay/app/agent"
	"patchbay/app/fault"
	"patchbay/app/outbox"
	"patchbay/app/run"
	"patchbay/proto/route"
	"patchbay/store"
)

// Server serves every agent, over every binding. It has no store of its own: a task is its runs.
type Server struct {
	Agents *agent.Registry
	Runs   *run.Engine
	Outbox *outbox.Outbox
	// Authenticate finds who holds a credential.
	Authenticate func(ctx context.Context, secret, source string) (*access.Principal, error)
	CardKey      ed25519.PrivateKey
	// GRPCAddress returns what cards give for gRPC, from the server's base URL. It is nil if that binding is off.
	GRPCAddress func(baseURL string) string
	// Started is the earliest that a card may have changed, as settings shape it too.
	Started time.Time
	// SharedCredential means that all callers are one user. A task is then only for who knows its id, until it is erased.
	SharedCredential bool
	Log              *slog.Logger
}

var _ a2asrv.RequestHandler = (*Server)(nil)

// exchange is one request, whatever its binding.
type exchange struct {
	*Server
	caller *access.Principal
	// slug is empty on gRPC, where the request's tenant names the agent.
	slug string
	// adapter has the request's dialect and, except on gRPC, its relay.
	adapter
	site site
	// fromSDK means that the client is one of OpenLinker's.
	fromSDK bool
	// params are the request's, as they were sent. They are nil on gRPC.
	params jsontext.Value
	// refusal, if set, is why the request is not to be served. The library puts it in the binding's words.
	refusal error

	target *agent.Target
}

type exchangeKey struct{}

func (x *exchange) into(ctx context.Context) context.Context {
	return context.WithValue(ctx, exchangeKey{}, x)
}

// serve finds the request's agent and has do answer for it, if the caller holds the permission for any.
func serve[T any](ctx context.Context, tenant, permission string, do func(*exchange) (T, error)) (answer T, err error) {
	x := ctx.Value(exchangeKey{}).(*exchange)
	defer func() {
		if err != nil {
			err = x.explain(err)
		}
	}()
	defer fault.Recover(&err)
	if x.refusal != nil {
		return answer, x.refusal
	}
	if err := x.caller.RequireSome(permission); err != nil {
		return answer, err
	}
	if x.slug = cmp.Or(x.slug, tenant); x.slug == "" {
		return answer, fault.Invalid.New("tenant is required: the agent's slug")
	}
	if x.target, err = x.Agents.Visible(ctx, x.caller, x.slug); err != nil {
		return answer, err
	}
	return do(x)
}

var errorOfKind = map[fault.Kind]error{
	fault.BadRequest: a2a.ErrInvalidParams, fault.Invalid: a2a.ErrInvalidParams, fault.TooLarge: a2a.ErrInvalidParams,
	fault.Unauthorized: a2a.ErrUnauthenticated, fault.Forbidden: a2a.ErrUnauthorized,
	fault.NotFound: a2a.ErrTaskNotFound, fault.Conflict: a2a.ErrUnsupportedOperation,
	fault.RateLimited: a2a.ErrServerError, fault.Unavailable: a2a.ErrServerError, fault.Internal: a2a.ErrInternalError,
}

// explain returns what the caller may be told about any error.
func (x *exchange) explain(err error) error {
	if known, ok := errors.AsType[*a2a.Error](err); ok {
		return known
	}
	refusal := fault.From(err)
	mayPass := refusal.RetryAfter > 0
	switch {
	case x.relay != nil:
		if x.relay.Note(err); mayPass {
			x.relay.Refuse(route.StatusOf(refusal), refusal.RetryAfter)
		}
	case route.IsServerFault(err):
		x.Log.Error("gRPC request", "error", err)
	}
	if mayPass && x.relay == nil {
		return status.Error(codes.Unavailable, refusal.Message)
	}
	return a2a.NewError(errorOfKind[refusal.Kind], refusal.Message).WithErrorInfoMeta(map[string]string{"code": refusal.Code})
}

func noSuchTask(id a2a.TaskID) error {
	return fault.NotFound.New("task not found: you have no task %.80q with this agent", id)
}

func (x *exchange) task(ctx context.Context, permission string, id a2a.TaskID) (*run.Task, error) {
	if id == "" {
		return nil, fault.Invalid.New("the task's id is required")
	}
	parsed, _ := store.ParseID(string(id))
	task, err := x.Runs.Task(ctx, x.caller, permission, x.target.ID, parsed)
	if fault.NotFound.Is(err) || err == nil && x.SharedCredential && task.Latest.Message == nil {
		return nil, noSuchTask(id)
	}
	return task, err
}

func (x *exchange) show(ctx context.Context, permission string, id a2a.TaskID, w wanted) (*view, error) {
	if err := w.check(); err != nil {
		return nil, err
	}
	task, err := x.task(ctx, permission, id)
	if err != nil {
		return nil, err
	}
	return x.view(ctx, task, w)
}

func (x *exchange) taskOf(v *view, err error) (*a2a.Task, error) {
	if err != nil {
		return nil, err
	}
	return x.adaptTask(v.Task), nil
}

// GetTask implements a2asrv.RequestHandler.
func (*Server) GetTask(ctx context.Context, request *a2a.GetTaskRequest) (*a2a.Task, error) {
	return serve(ctx, request.Tenant, access.RunsRead, func(x *exchange) (*a2a.Task, error) {
		return x.taskOf(x.show(ctx, access.RunsRead, request.ID, wanted{history: request.HistoryLength}))
	})
}

// CancelTask implements a2asrv.RequestHandler.
func (*Server) CancelTask(ctx context.Context, request *a2a.CancelTaskRequest) (*a2a.Task, error) {
	return serve(ctx, request.Tenant, access.RunsCancel, func(x *exchange) (*a2a.Task, error) {
		for {
			task, err := x.task(ctx, access.RunsCancel, request.ID)
			if err != nil {
				return nil, err
			}
			if state := task.Latest.State(); wireState(state).Terminal() {
				return nil, a2a.NewError(a2a.ErrTaskNotCancelable, "the task cannot be canceled: it has already ended, as "+state)
			}
			canceled, err := x.Runs.Cancel(ctx, x.caller, task.Latest.ID)
			if fault.Conflict.Is(err) {
				continue // it has just ended, or had a reply
			}
			if err != nil {
				return nil, err
			}
			var w wanted
			if task.Latest = canceled.Run; canceled.HideInput {
				w = wanted{history: new(0), noArtifacts: true}
			}
			return x.taskOf(x.view(ctx, task, w))
		}
	})
}

// The usual and the largest size of a page of tasks.
const usualPage, maxPage = 50, 100

func badPageToken() error {
	return fault.Invalid.New("pageToken must be the nextPageToken of an earlier page")
}

// ListTasks implements a2asrv.RequestHandler.
func (*Server) ListTasks(ctx context.Context, request *a2a.ListTasksRequest) (*a2a.ListTasksResponse, error) {
	return serve(ctx, request.Tenant, access.RunsRead, func(x *exchange) (*a2a.ListTasksResponse, error) {
		if x.SharedCredential {
			return nil, a2a.NewError(a2a.ErrUnsupportedOperation, "tasks are not listed here, as every caller has the same token")
		}
		w := wanted{history: request.HistoryLength, noArtifacts: !request.IncludeArtifacts}
		page := &a2a.ListTasksResponse{Tasks: []*a2a.Task{}, PageSize: min(cmp.Or(request.PageSize, usualPage), maxPage)}
		filter := store.TaskFilter{AgentID: x.target.ID, ContextID: request.ContextID, State: storedState(request.Status), Limit: page.PageSize + 1}
		if request.StatusTimestampAfter != nil {
			filter.ChangedSince = store.At(*request.StatusTimestampAfter)
		}
		if filter.Before.UnmarshalText([]byte(request.PageToken)) != nil || request.PageToken != "" && filter.Before.IsZero() {
			return nil, badPageToken()
		}
		if err := cmp.Or(w.check(), fault.Range("pageSize", page.PageSize, 1, maxPage)); err != nil {
			return nil, err
		}
		list, err := x.Runs.Tasks(ctx, x.caller, filter)
		if errors.Is(err, store.ErrNotFound) {
			return nil, badPageToken()
		}
		if err != nil {
			return nil, err
		}
		page.TotalSize = list.Total
		size := 0
		for i, id := range list.Items {
			if i == page.PageSize || size > maxViewBytes {
				page.NextPageToken = list.Items[i-1].String()
				break
			}
			shown, err := x.show(ctx, access.RunsRead, a2a.TaskID(id.String()), w)
			if err != nil {
				return nil, err
			}
			page.Tasks, size = append(page.Tasks, x.adaptTask(shown.Task)), size+shown.size
		}
		return page, nil
	})
}
