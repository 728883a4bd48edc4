package run

import (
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
	// IdempotencyKey is optional. A request that repeats one gets the run that it first made.
	IdempotencyKey string
	// Protocol and Method name the way in, and are passed on to the agent.
	Protocol, Method string
	// MustNotQueueForWorker refuses the run if its agent has no worker attached.
	MustNotQueueForWorker bool

	replayOf store.ID
	// source overrides the one that the credential implies.
	source string
	// parent is set for a delegation.
	parent *store.Run
}

const maxKeyBytes = 255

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

func (r *Request) checkKey() error {
	if len(r.IdempotencyKey) > maxKeyBytes || strings.ContainsFunc(r.IdempotencyKey, func(c rune) bool { return c < ' ' || c > '~' }) {
		return fault.Invalid.New("Idempotency-Key must be 1 to %d printable ASCII characters", maxKeyBytes).
			WithCode("IDEMPOTENCY_KEY_INVALID", nil)
	}
	return nil
}

// checkTask holds metadata.task_id to its reserved meaning: one of the caller's tasks.
func (r *Request) checkTask() error {
	task := payload.Open(r.Metadata).Get("task_id")
	if payload.Absent(task) {
		return nil
	}
	const advice = "metadata.task_id is reserved for the id of a task; put your own id under another name"
	text, _ := payload.String(task)
	if _, isID := store.ParseID(text); !isID {
		return fault.BadRequest.New(advice)
	}
	return fault.NotFound.New("no such task: " + advice)
}

// stored returns the request as it is kept. With a key, that includes what tells
// a repeat of the request from a reuse of the key.
func (r *Request) stored(keyOwner, agent store.ID) store.RunRequest {
	kept := store.RunRequest{Protocol: r.Protocol, Method: r.Method, Metadata: r.Metadata, Input: r.Input}
	if r.IdempotencyKey == "" {
		return kept
	}
	// Half the hash is plenty, and keeps the index small: it is the one that runs touch at random.
	hash := sha256.Sum256(append(keyOwner[:], r.IdempotencyKey...))
	kept.KeyHash = hash[:16]

	meaning := struct {
		Agent, ReplayOf store.ID
		Protocol        string
		Input, Metadata jsontext.Value
		Context         *Context
	}{Agent: agent, ReplayOf: r.replayOf, Protocol: r.Protocol, Input: r.Input, Metadata: r.Metadata}
	if meaning.Metadata == nil {
		meaning.Metadata = jsontext.Value("{}")
	}
	if r.Context != nil {
		meaning.Context = new(*r.Context)
		meaning.Context.TraceID = "" // a client's retry is a new trace
	}
	kept.Fingerprint = payload.Fingerprint(&meaning)
	return kept
}

// sourceOf says how a run was started, in the words of OpenLinker's API.
func sourceOf(token *store.Token) string {
	if token == nil {
		return "web"
	}
	return "api"
}
