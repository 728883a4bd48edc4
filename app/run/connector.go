package run

import (
	"cmp"
	"context"
	"fmt"

	"github.com/go-json-experiment/json/jsontext"

	"patchbay/app/agent"
	"patchbay/store"
)

// Connector is a connection mode: one way to reach agents.
type Connector interface {
	agent.Mode
	// Call makes one attempt, and returns soon after ctx ends. It calls emit for each
	// event, from one goroutine, and returns any error from that. The output is a checked
	// JSON object. An error that is not a *Failure or a *Pause is taken for a fault in the server.
	Call(ctx context.Context, attempt *Attempt, emit Emit) (output jsontext.Value, err error)
}

// Forgetter is a Connector whose agents keep a task open while it waits for input.
type Forgetter interface {
	// Forget tells the agent, if it can, that the question in this output will get no reply.
	Forget(ctx context.Context, target *agent.Target, output jsontext.Value)
}

// Emit adds an event to the run's log. Its type must not be a reserved one, and its payload must be a checked JSON object.
// It may block while the disk catches up.
type Emit func(eventType string, payload jsontext.Value) error

// Outcome is how an attempt ended: with an output, or with a failure.
type Outcome struct {
	Output  jsontext.Value
	Failure *Failure
	// pause is set, and neither of those, if the attempt will go on later.
	pause *Pause
	// Report is set if a worker sent the outcome.
	Report *Report
}

// Report is what comes with a worker's result.
type Report struct {
	// Attempt is stored with the outcome.
	Attempt    *store.Attempt
	DurationMS int64
}

// Failure is why an attempt did not succeed.
type Failure struct {
	Code, Message string
	// Hop is the step on the way to the agent that failed. It is empty if that was the call itself.
	Hop string
	// Retryable failures get another attempt, if the agent allows one.
	Retryable bool
	// AgentDown failures count against the agent's availability. Those that a caller
	// can provoke with its input must not.
	AgentDown bool

	timedOut bool
}

func (f *Failure) Error() string { return f.Code + ": " + f.Message }

// Fail returns a final failure that says nothing about the agent's availability.
func Fail(code, format string, args ...any) *Failure {
	return &Failure{Code: code, Message: fmt.Sprintf(format, args...)}
}

// Outage returns a failure of the agent itself, or of the way to it.
func Outage(code, format string, args ...any) *Failure {
	failure := Fail(code, format, args...)
	failure.Retryable, failure.AgentDown = true, true
	return failure
}

// At names the hop that failed, unless an earlier one is known to have.
func (f *Failure) At(hop string) *Failure {
	f.Hop = cmp.Or(f.Hop, hop)
	return f
}

// The hops on the way to an agent and back, in order. Each mode has only some.
const (
	HopWorker      = "worker"
	HopProgram     = "program"
	HopAddress     = "address"
	HopConnection  = "connection"
	HopTLS         = "tls"
	HopCredentials = "credentials"
	HopCard        = "card"
	HopHandshake   = "handshake"
	HopTool        = "tool"
	HopModel       = "model"
	HopCall        = "call"
	HopOutput      = "output"
)

// AsTimeout makes a run that ends with this failure a timeout.
func (f *Failure) AsTimeout() *Failure {
	f.timedOut = true
	return f
}

// The error codes that the engine and connectors give to runs.
const (
	CodeCanceled        = "CANCELED"
	CodeTimeout         = "ENDPOINT_TIMEOUT"
	CodeUnreachable     = "ENDPOINT_UNREACHABLE"
	CodeNotAllowed      = "ENDPOINT_NOT_ALLOWED"
	CodeResultUnknown   = "ENDPOINT_RESULT_UNKNOWN"
	CodeInvalidResponse = "INVALID_RESPONSE"
	CodeTooLarge        = "RESPONSE_TOO_LARGE"
	CodeNotStored       = "RESULT_NOT_STORED"
	CodeAgentError      = "AGENT_ERROR"
	CodeAgentChanged    = "AGENT_CHANGED"
	CodeUnclaimed       = "RUNTIME_DISPATCH_TIMEOUT"
	CodeRunDeadline     = "RUN_DEADLINE_EXCEEDED"
	CodeRetryExhausted  = "RUNTIME_RETRY_EXHAUSTED"
	CodeInternal        = "INTERNAL_ERROR"
)

// Connectors are the connection modes that the server calls out by, by name.
type Connectors map[string]Connector

// Modes returns the modes that an agent may have: these, and that of workers, whom nobody calls.
func (c Connectors) Modes() map[string]agent.Mode {
	modes := map[string]agent.Mode{store.ModeRuntime: workerMode{}}
	for name, connector := range c {
		modes[name] = connector
	}
	return modes
}
