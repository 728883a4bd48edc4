package a2a

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"sync"
	"time"

	"github.com/a2aproject/a2a-go/v2/a2a"
	a2alog "github.com/a2aproject/a2a-go/v2/log"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/jonboulle/clockwork"

	"patchbay/app/agent"
	"patchbay/app/payload"
	"patchbay/app/run"
	"patchbay/proto/outbound"
	"patchbay/proto/upstream"
	"patchbay/store"
)

// Mode is the name of the connection mode of A2A agents.
const Mode = "a2a"

const (
	// cancelPatience is how long a canceled call waits to learn its task's id, and then for the agent to take the cancel.
	cancelPatience = 2 * time.Second
	// The pause between two looks at a task grows from the first of these to the second.
	firstPause, longestPause = 5 * time.Millisecond, 2 * time.Second
	// maxMissedLooks in a row end a run whose task may still be going.
	maxMissedLooks = 10
	// codeInternalError is JSON-RPC's. It says nothing about the task.
	codeInternalError = "A2A_-32603"
)

// Connector implements run.Connector. The library makes its requests.
type Connector struct {
	agent.NoSettings
	Client *outbound.Client
	Clock  clockwork.Clock

	peers sync.Map // *peerAgent by agent id
}

// NeedsEndpoint implements agent.Mode.
func (*Connector) NeedsEndpoint() bool { return true }

// conversation is one attempt's requests to an agent.
type conversation struct {
	*peerAgent
	target *agent.Target
	// read takes each result, and reports whether more are wanted.
	read func(result payload.Object) (more bool, err error)
}

type conversationKey struct{}

func (v *conversation) into(ctx context.Context) context.Context {
	return a2alog.AttachLogger(context.WithValue(ctx, conversationKey{}, v), quiet)
}

// errRead stands in for a reply that has been read. The library never sees one, as it would round the numbers.
var errRead = errors.New("the reply has been read")

func unlessRead(err error) error {
	if errors.Is(err, errRead) {
		return nil
	}
	return err
}

func (c *Connector) roundTrip(request *http.Request) (*http.Response, error) {
	v := request.Context().Value(conversationKey{}).(*conversation)
	response, err := upstream.Send(c.Client, v.target, request, v.keyHeader)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	return nil, cmp.Or(v.readReply(response), errRead)
}

func (v *conversation) readReply(response *http.Response) error {
	if response.StatusCode >= 300 {
		failure, body := upstream.Refusal(response)
		_, reply, _ := upstream.Parse(body)
		failure.Message = cmp.Or(payload.Open(reply.Get("error")).FirstText("message"), failure.Message)
		return failure
	}
	if !upstream.IsEventStream(response) {
		body, err := upstream.ReadAll(response.Body, response.ContentLength)
		if err == nil {
			_, err = v.readResponse(body)
		}
		return err
	}
	for event, err := range upstream.Events(response.Body) {
		more := true
		if err == nil && event.Data != "" {
			more, err = v.readResponse([]byte(event.Data))
		}
		if err != nil || !more {
			upstream.Drain(response)
			return err
		}
	}
	return nil
}

func (v *conversation) readResponse(body []byte) (more bool, err error) {
	_, result, err := upstream.Parse(body)
	if err != nil {
		return false, upstream.Invalid(err)
	}
	if reported := result.Get("error"); !payload.Absent(reported) {
		return false, cmp.Or(upstream.RPCError("A2A", reported), run.Fail(run.CodeAgentError, "%s", reported))
	}
	if v.endpoint.ProtocolBinding == a2a.TransportProtocolJSONRPC {
		result = payload.Open(result.Get("result"))
	}
	return v.read(result)
}

// Call implements run.Connector.
func (c *Connector) Call(ctx context.Context, attempt *run.Attempt, emit run.Emit) (jsontext.Value, error) {
	target := attempt.Target
	p, err := c.peer(ctx, target)
	if err != nil {
		return nil, upstream.BeforeCall(err, target, run.HopCard)
	}
	message := adapter{dialect: p.dialect}.adaptMessage(messageFor(attempt))
	task := &remoteTask{emit: emit, ids: message.TaskInfo(), named: make(chan struct{})}
	if message.TaskID != "" && p.card.Capabilities.Streaming {
		task.answered = remoteQuestion(attempt.Conversation.LastOutput)
	}
	v := &conversation{peerAgent: p, target: target, read: task.read}

	err = v.send(ctx, message, task)
	if _, isFinal := errors.AsType[*run.Failure](err); task.seen && !isFinal {
		err = c.poll(ctx, v, task) // it does not stream, or its stream broke
	}
	if err == nil && !task.settled() {
		err = upstream.Invalid(errors.New("it holds neither a task nor a message"))
	}
	if err != nil {
		if ctx.Err() == nil {
			c.peers.Delete(target.ID) // it may have moved
		}
		if ctx.Err() != nil || task.seen {
			v.cancel(context.WithoutCancel(ctx), task.ids.TaskID)
		}
		return nil, upstream.Explain(err, target)
	}
	output, err := task.output()
	if err != nil {
		return nil, upstream.Explain(err, target)
	}
	return output, nil
}

// messageFor continues the agent's own context, and its task if that asked for this input. No id of the caller's is used.
func messageFor(attempt *run.Attempt) *a2a.Message {
	sent := sentMessage(attempt.Message, attempt.Input)
	message := &a2a.Message{
		ID: store.NewID().String(), Role: a2a.MessageRoleUser, Parts: sent.Parts, Extensions: sent.Extensions,
		Metadata: map[string]any{"run_id": attempt.RunID.String()},
	}
	for _, member := range attempt.Metadata {
		message.Metadata[member.Name] = cmp.Or(message.Metadata[member.Name], any(member.Value))
	}
	if attempt.Conversation != nil {
		earlier := remoteIDs(attempt.Conversation.LastOutput)
		if message.ContextID = earlier.ContextID; attempt.IsReply {
			message.TaskID = earlier.TaskID
		}
	}
	return message
}

// send outlasts ctx for a moment if need be, as a task can be canceled only by its id.
func (v *conversation) send(ctx context.Context, message *a2a.Message, task *remoteTask) error {
	lasting, abort := context.WithCancel(v.into(context.WithoutCancel(ctx)))
	defer abort()
	defer context.AfterFunc(ctx, func() {
		if message.TaskID == "" {
			select {
			case <-task.named:
			case <-lasting.Done():
			case <-time.After(cancelPatience):
			}
		}
		abort()
	})()

	request := &a2a.SendMessageRequest{Message: message, Config: &a2a.SendMessageConfig{}}
	if v.card.Capabilities.Streaming {
		for _, err := range v.client.SendStreamingMessage(lasting, request) {
			return unlessRead(err)
		}
	}
	// A reply waits, as what came back at once could be the question that it answers.
	request.Config.ReturnImmediately = message.TaskID == ""
	_, err := v.client.SendMessage(lasting, request)
	return unlessRead(err)
}

func (c *Connector) poll(ctx context.Context, v *conversation, task *remoteTask) error {
	for pause, missed := firstPause, 0; !task.settled(); pause = min(pause*3/2, longestPause) {
		select {
		case <-c.Clock.After(pause):
		case <-ctx.Done():
			return ctx.Err()
		}
		_, err := v.client.GetTask(v.into(ctx), &a2a.GetTaskRequest{ID: task.ids.TaskID})
		if err = unlessRead(err); err == nil {
			missed = 0
			continue
		}
		if failure, ok := errors.AsType[*run.Failure](err); ok && !failure.Retryable && failure.Code != codeInternalError {
			return err
		}
		if missed, pause = missed+1, max(pause, longestPause/8); missed == maxMissedLooks {
			return run.Outage(run.CodeResultUnknown, "the agent took the task, but can no longer be asked about it: %s", outbound.Explain(err))
		}
	}
	return nil
}

// cancel asks the agent to stop a task. Nothing more can be done if it does not.
func (v *conversation) cancel(ctx context.Context, task a2a.TaskID) {
	if task == "" {
		return
	}
	ctx, stop := context.WithTimeout(ctx, cancelPatience)
	defer stop()
	v.read = func(payload.Object) (bool, error) { return false, nil }
	_, _ = v.client.CancelTask(v.into(ctx), &a2a.CancelTaskRequest{ID: task})
}

// Forget implements run.Forgetter.
func (c *Connector) Forget(ctx context.Context, target *agent.Target, output jsontext.Value) {
	ctx, stop := context.WithTimeout(ctx, 5*cancelPatience)
	defer stop()
	if p, err := c.peer(ctx, target); err == nil {
		(&conversation{peerAgent: p, target: target}).cancel(ctx, remoteIDs(output).TaskID)
	}
}
