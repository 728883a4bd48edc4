// Package worker is the worker protocol on the wire: both ends of both transports. What the
// messages mean is decided in package dispatch.
package worker

import (
	"errors"
	"net/http"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"patchbay/app/dispatch"
	"patchbay/app/fault"
	"patchbay/app/payload"
	"patchbay/app/run"
	"patchbay/proto/route"
	"patchbay/store"
)

// Prefix starts every path of the protocol.
const Prefix = "/api/v1/agent-runtime"

const (
	callAgentPath = Prefix + "/call-agent"
	// These two are Patchbay's own. They let a worker start from a token alone, and hear a child's answer.
	identityPath   = Prefix + "/identity"
	awaitAgentPath = Prefix + "/await-agent"

	credentialsPath = "/api/v1/runtime-credentials"
	trustBundlePath = "/.well-known/openlinker-runtime-ca.pem"

	nodeHeader       = "OpenLinker-Runtime-Node"
	attachmentHeader = "OpenLinker-Runtime-Attachment"
	reasonHeader     = "OpenLinker-Runtime-Fallback-Reason"
	contextHeader    = "OpenLinker-Invocation-Context"
	proofHeader      = "OpenLinker-Invocation-Proof"
)

// Operation is a request that both transports carry. The {id} in its path is its run's, or else its session's.
type Operation struct {
	Request, Reply, Path string
}

// The operations.
var (
	Hello     = Operation{"runtime.hello", "runtime.ready", "/sessions"}
	Drain     = Operation{"runtime.drain", "runtime.drain", "/sessions/{id}/drain"}
	Resume    = Operation{"runtime.resume", "run.resume.accepted", "/runs/resume"}
	Ack       = Operation{"run.assignment.ack", "run.assignment.confirmed", "/runs/{id}/assignment-ack"}
	Reject    = Operation{"run.assignment.reject", "run.assignment.rejected", "/runs/{id}/assignment-reject"}
	Renew     = Operation{"run.lease.renew", "run.lease.renewed", "/runs/{id}/lease-renew"}
	Event     = Operation{"run.event", "run.event.ack", "/runs/{id}/events"}
	Result    = Operation{"run.result", "run.result.ack", "/runs/{id}/result"}
	CancelAck = Operation{"run.cancel.ack", "", "/runs/{id}/cancel-ack"}
)

// The types of message that are no operation's.
const (
	offerMessage  = "run.assigned"
	cancelMessage = "run.cancel"
	errorMessage  = "runtime.error"
)

// envelope is every message on a socket.
type envelope[P any] struct {
	Version  int        `json:"protocol_version"`
	Contract string     `json:"runtime_contract_id"`
	ID       store.ID   `json:"message_id"`
	ReplyTo  store.ID   `json:"reply_to_message_id,omitzero"`
	Type     string     `json:"type"`
	SentAt   store.Time `json:"sent_at"`
	Payload  P          `json:"payload"`
}

func seal(id, replyTo store.ID, messageType string, at store.Time, content any) []byte {
	return payload.Encode(&envelope[any]{dispatch.ProtocolVersion, dispatch.ContractID, id, replyTo, messageType, at, content})
}

// aboutAttempt is any message about one attempt.
type aboutAttempt interface{ Identity() dispatch.Identity }

type command struct {
	Type    string           `json:"type"`
	Payload *dispatch.Cancel `json:"payload"`
}

type commands struct {
	Commands []command  `json:"commands"`
	Now      store.Time `json:"database_time"`
}

// Decisions answers a Resume over long poll.
type Decisions struct {
	Decisions []*dispatch.Decision `json:"decisions"`
}

// Identity tells a worker whose token it has.
type Identity struct {
	AgentID store.ID `json:"agent_id"`
	Slug    string   `json:"slug"`
}

// The protocol has no unknown fields, and no nulls outside payloads.
var strict = json.JoinOptions(json.RejectUnknownMembers(true), json.WithUnmarshalers(json.UnmarshalFromFunc(func(d *jsontext.Decoder, _ any) error {
	if d.PeekKind() == 'n' {
		return payload.ErrNull
	}
	return errors.ErrUnsupported
})))

func decode(data []byte, into any) error {
	if err := payload.Decode(data, into, strict); err != nil {
		return fault.Invalid.New("the message cannot be read: %v", err)
	}
	return nil
}

// CheckPayload says why no message could carry an output or an event's payload, which lie two levels down in one.
func CheckPayload(what string, content jsontext.Value) *run.Failure {
	if len(content) > run.MaxWorkerBytes {
		return run.Fail(run.CodeTooLarge, "%s is larger than a worker's limit of %d bytes", what, run.MaxWorkerBytes)
	}
	if err := payload.Decode(slices.Concat([]byte("[["), content, []byte("]]")), new(jsontext.Value)); err != nil {
		return run.Fail(run.CodeInvalidResponse, "%s cannot be sent in a worker's message, which adds two levels: %v", what, err)
	}
	return nil
}

// Refusal is the protocol's error. Workers reject one with any other field, or any other code.
type Refusal struct {
	Code      string           `json:"code"`
	Message   string           `json:"message"`
	Retryable bool             `json:"retryable,omitzero"`
	Missing   []dispatch.Range `json:"missing_event_ranges,omitzero"`
}

func (r *Refusal) Error() string { return r.Message }

type refusalBody struct {
	Error *Refusal `json:"error"`
}

// The codes after which a worker exits, with the code that closes its socket.
var fatalCodes = map[string]int{
	string(fault.Unauthorized): 4401, "RUNTIME_CLIENT_UPGRADE_REQUIRED": 4406, dispatch.CodeSessionConflict: 4409, "RUNTIME_REQUIRED_FEATURE_MISSING": 4412,
}

// exactCodes are the contract's codes that we use, besides the kinds' own and the fatal ones.
var exactCodes = []string{
	"PERMISSION_DENIED", "IDEMPOTENCY_KEY_REUSED", dispatch.CodeStaleLease, dispatch.CodeLeaseExpired, dispatch.CodeAlreadyEnded,
	dispatch.CodeCancelRequested, dispatch.CodeIdentityMismatch, dispatch.CodeEventConflict, dispatch.CodeResultConflict, dispatch.CodeEventsMissing,
}

func refusalOf(cause *fault.Error) (int, *Refusal) {
	shown := *cause
	switch shown.Kind {
	case fault.TooLarge:
		shown.Kind = fault.BadRequest
	case fault.WrongMethod:
		shown.Kind = fault.NotFound
	}
	if fatalCodes[shown.Code] == 0 && !slices.Contains(exactCodes, shown.Code) {
		shown.Code = string(shown.Kind)
	}
	status := route.StatusOf(&shown)
	missing, _ := shown.Details[dispatch.MissingRanges].([]dispatch.Range)
	return status, &Refusal{shown.Code, payload.Clip(shown.Message, 500), status == http.StatusTooManyRequests || status == http.StatusServiceUnavailable, missing}
}

// ErrorFormat is the route.ErrorFormat of everything below Prefix.
func ErrorFormat(cause *fault.Error) (int, any) {
	status, refusal := refusalOf(cause)
	return status, refusalBody{refusal}
}

// childSummary answers call-agent.
type childSummary struct {
	RunID    store.ID `json:"run_id"`
	Status   string   `json:"status"`
	Dispatch string   `json:"dispatch_state"`
}

func summaryOf(child *run.Run) childSummary {
	return childSummary{child.ID, child.Status, child.Dispatch}
}
