package run

import (
	"cmp"
	"context"
	"crypto/sha256"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"patchbay/app/fault"
	"patchbay/app/payload"
	"patchbay/store"
)

// Request asks for a run.
type Request struct {
	// Agent is an id or a slug.
	Agent           string
	Input, Metadata jsontext.Value
	// Context puts the run in a conversation.
	Context *Context
	// ReplyTo makes this the next run of a task that is waiting. Any of the task's runs names it.
	ReplyTo store.ID
	// Message is set for an A2A message. That is a reply only if it says so, and is its own idempotency key.
	Message jsontext.Value
	// IdempotencyKey is optional. A request that repeats one gets the run that it first made.
	IdempotencyKey string
	// Protocol and Method name the way in, and are passed on to the agent.
	Protocol, Method string
	// MustNotQueueForWorker refuses the run if its agent has no worker attached.
	MustNotQueueForWorker bool
	// Source overrides the one that the credential implies.
	Source string
	// Callback, if set, is stored with the run, and so misses none of its events.
	Callback *Callback

	replayOf store.ID
	// parent is set for a delegation.
	parent *store.Run
}

// MaxKeyBytes bounds an idempotency key.
const MaxKeyBytes = 255

func (r *Request) check() error {
	if payload.Absent(r.Metadata) {
		r.Metadata = nil
	}
	switch {
	case r.Agent == "":
		return fault.Invalid.New("agent_id is required: the agent's id or slug")
	case payload.Absent(r.Input):
		return fault.Invalid.New(`input is required: an object, such as {"text": "hello"}`)
	case !payload.IsObject(r.Input):
		return fault.BadRequest.New(`input must be an object, such as {"text": "hello"}`)
	case r.Metadata != nil && !payload.IsObject(r.Metadata):
		return fault.BadRequest.New("metadata must be an object")
	case r.Context != nil:
		return r.Context.normalize()
	}
	return nil
}

// IsKey reports whether text has the form of an idempotency key.
func IsKey(text string) bool {
	return text != "" && len(text) <= MaxKeyBytes && !strings.ContainsFunc(text, func(c rune) bool { return c < ' ' || c > '~' })
}

func (r *Request) checkKey() error {
	if r.IdempotencyKey != "" && !IsKey(r.IdempotencyKey) {
		return fault.Invalid.New("Idempotency-Key must be 1 to %d printable ASCII characters", MaxKeyBytes).
			WithCode("IDEMPOTENCY_KEY_INVALID", nil)
	}
	return nil
}

// PrivateTasks are the users' requests in prose, one of which a run may be made for.
type PrivateTasks interface {
	// Claim returns the link to the run, or says why the user's task may not be given to this agent.
	Claim(ctx context.Context, task, user, agent store.ID) (store.Attachment, error)
}

// claimTask holds metadata.task_id to its reserved meaning: one of the caller's private tasks.
func (e *Engine) claimTask(ctx context.Context, run *store.Run) error {
	named := payload.Open(run.Metadata).Get("task_id")
	if payload.Absent(named) {
		return nil
	}
	const advice = "metadata.task_id is reserved for the id of a task; put your own id under another name"
	text, _ := payload.String(named)
	task, isID := store.ParseID(text)
	switch {
	case !isID:
		return fault.BadRequest.New(advice)
	case run.Delegated || e.PrivateTasks == nil: // an agent may not use its caller's
		return fault.NotFound.New("no such task: " + advice)
	}
	link, err := e.PrivateTasks.Claim(ctx, task, run.UserID, run.AgentID)
	if fault.NotFound.Is(err) {
		return fault.NotFound.New("no such task: " + advice)
	}
	run.Attachments = append(run.Attachments, link)
	return err
}

// stored returns the request as it is kept. With a key, that includes what tells
// a repeat of the request from a reuse of the key.
func (r *Request) stored(keyOwner, agent store.ID) store.RunRequest {
	kept := store.RunRequest{Protocol: r.Protocol, Method: r.Method, Metadata: r.Metadata, Input: r.Input, Message: r.Message}
	if r.IdempotencyKey == "" && r.Message == nil {
		return kept
	}
	meaning := struct {
		Agent, ReplayOf store.ID
		Protocol        string
		Input, Metadata jsontext.Value
		Context         *Context
		ReplyTo         store.ID       `json:",omitzero"`
		Message         jsontext.Value `json:",omitzero"`
		Callback        []string       `json:",omitzero"`
	}{Agent: agent, ReplayOf: r.replayOf, Protocol: r.Protocol, Input: r.Input, Metadata: r.Metadata, ReplyTo: r.ReplyTo, Message: r.Message}
	if meaning.Metadata == nil {
		meaning.Metadata = jsontext.Value("{}")
	}
	if r.Context != nil {
		meaning.Context = new(*r.Context)
		meaning.Context.TraceID = "" // a client's retry is a new trace
	}
	if r.Callback != nil { // without its secrets, which a client may make afresh for a retry
		meaning.Callback = append([]string{r.Callback.URL}, r.Callback.EventTypes...)
	}
	kept.Fingerprint = payload.Fingerprint(&meaning)

	// Half the hash is plenty, and keeps the index small: it is the one that runs touch at random.
	hash := sha256.Sum256(append(keyOwner[:], cmp.Or(r.IdempotencyKey, string(kept.Fingerprint))...))
	kept.KeyHash = hash[:16]
	return kept
}

// sourceOf says how a run was started, in the words of OpenLinker's API.
func sourceOf(token *store.Token) string {
	if token == nil {
		return "web"
	}
	return "api"
}
