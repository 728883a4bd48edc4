package a2a

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"maps"
	"mime"
	"slices"
	"strings"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/go-json-experiment/json/jsontext"

	"patchbay/app/access"
	"patchbay/app/egress"
	"patchbay/app/fault"
	"patchbay/app/outbox"
	"patchbay/app/payload"
	"patchbay/app/run"
	"patchbay/proto/route"
	"patchbay/store"
)

var (
	inputTypes = strings.Fields(`application/json application/octet-stream application/pdf image/gif image/jpeg image/png
		text/csv text/markdown text/plain`)
	outputTypes = strings.Fields("application/json text/plain text/markdown text/* application/* */*")
	// controlMetadata steers the call, and is not the caller's to pass on.
	controlMetadata = strings.Fields(`task_id taskId context_id contextId message_id messageId reference_task_ids referenceTaskIds visibility trace_id traceId
		blocking returnImmediately return_immediately historyLength history_length acceptedOutputModes accepted_output_modes
		pushNotificationConfig push_notification_config taskPushNotificationConfig task_push_notification_config`)
)

// sendRequest is the params of a send, in either version.
type sendRequest struct {
	Message  *wireMessage    `json:"message"`
	Metadata *payload.Object `json:"metadata"`
	Config   struct {
		OutputModes       []string        `json:"acceptedOutputModes"`
		ReturnImmediately bool            `json:"returnImmediately"`
		Blocking          *bool           `json:"blocking"`
		HistoryLength     *int            `json:"historyLength"`
		Push              *wirePushConfig `json:"taskPushNotificationConfig"`
		Push03            *wirePushConfig `json:"pushNotificationConfig"`
	} `json:"configuration"`

	// metadata is Metadata, once message has read it.
	metadata map[string]any
}

func (r *sendRequest) blocks() bool {
	return !r.Config.ReturnImmediately && *cmp.Or(r.Config.Blocking, new(true))
}

// readParams reads the request's params as they were sent. On gRPC, where nothing more is lost, they are made from the library's.
func (x *exchange) readParams(decoded, into any) error {
	if x.params == nil {
		x.params = payload.Encode(decoded)
	}
	if err := decode(x.params, into); err != nil {
		return fault.Invalid.New("%v", err)
	}
	return nil
}

func unsupportedType(format string, args ...any) error {
	return a2a.NewError(a2a.ErrUnsupportedContentType, fmt.Sprintf(format, args...))
}

func isOneOf(mediaType string, allowed []string) bool {
	bare, _, _ := mime.ParseMediaType(mediaType)
	return slices.Contains(allowed, bare)
}

func (r *sendRequest) message() (*a2a.Message, error) {
	if r.Message == nil {
		return nil, fault.Invalid.New("message is required")
	}
	count := payload.CountElements(r.Message.Parts)
	var wire []wirePart
	if err := cmp.Or(fault.Range("the number of message.parts", count, 1, maxParts), decode(r.Message.Parts, &wire)); err != nil {
		return nil, fault.Invalid.New("%v", err)
	}
	var read reader
	parts, err := read.strictParts(wire)
	message := read.message(r.Message, parts)
	r.metadata = read.metadata(r.Metadata)
	switch modes := r.Config.OutputModes; {
	case err != nil:
		return nil, fault.Invalid.New("message.parts: %v", err)
	case read.members > maxReadMembers:
		return nil, fault.Invalid.New("the metadata of a request, its message and its parts may have at most %d members in all; send more as data", maxReadMembers)
	case !run.IsKey(message.ID):
		return nil, fault.Invalid.New("message.messageId must be 1 to %d printable ASCII characters", run.MaxKeyBytes)
	case message.Role == a2a.MessageRoleUnspecified:
		return nil, fault.Invalid.New("message.role must be ROLE_USER or, in version 0.3, user")
	case len(modes) > 0 && !slices.ContainsFunc(modes, func(mode string) bool { return mode == "text" || isOneOf(mode, outputTypes) }):
		return nil, unsupportedType("acceptedOutputModes must allow application/json, text/plain or text/markdown")
	}
	for i, part := range parts {
		if err := checkPart(part, fmt.Sprintf("part %d of the message", i+1)); err != nil {
			return nil, err
		}
	}
	return message, nil
}

func checkPart(part *a2a.Part, name string) error {
	if part.MediaType != "" && !isOneOf(part.MediaType, inputTypes) {
		return unsupportedType("%s is %.80q; send one of %s", name, part.MediaType, strings.Join(inputTypes, ", "))
	}
	switch content := part.Content.(type) {
	case a2a.Text:
		if strings.TrimSpace(string(content)) == "" {
			return fault.Invalid.New("%s is blank", name)
		}
	case a2a.URL:
		_, err := egress.ParseURL("the url in "+name, string(content))
		return err
	}
	return nil
}

func (x *exchange) runRequest(r *sendRequest, message *a2a.Message) run.Request {
	metadata := map[string]any{}
	maps.Copy(metadata, r.metadata)
	maps.Copy(metadata, message.Metadata)
	c := &run.Context{Hints: run.Hints{MessageID: message.ID, AcceptedOutputModes: r.Config.OutputModes, Extensions: message.Extensions}}
	c.ProtocolContextID = message.ContextID
	for _, id := range message.ReferenceTasks {
		c.ReferenceTaskIDs = append(c.ReferenceTaskIDs, string(id))
	}
	for _, name := range []string{"trace_id", "traceId"} {
		raw, _ := metadata[name].(jsontext.Value)
		trace, _ := payload.String(raw)
		c.TraceID = cmp.Or(c.TraceID, trace)
		delete(message.Metadata, name) // a resend is a new trace, but the same message
	}
	maps.DeleteFunc(metadata, func(name string, _ any) bool { return slices.Contains(controlMetadata, name) })
	metadata["source"], metadata["a2a_protocol_version"] = payload.Encode("a2a"), payload.Encode(x.dialect.version())

	input := inputOf(message.Parts, x.dialect, x.target.Input)
	return run.Request{
		Agent: x.target.ID.String(), Input: input, Metadata: payload.Encode(metadata), Context: c,
		Message: storedMessage(message, input), Protocol: "a2a", Method: "message.send",
	}
}

// start makes a message a run. A caller that will wait for it in silence is not kept waiting for a worker.
func (x *exchange) start(ctx context.Context, decoded *a2a.SendMessageRequest, streams bool) (*run.Run, *sendRequest, error) {
	r := &sendRequest{}
	if err := x.readParams(decoded, r); err != nil {
		return nil, nil, err
	}
	message, err := r.message()
	if err = cmp.Or(err, wanted{history: r.Config.HistoryLength}.check()); err != nil {
		return nil, nil, err
	}
	var receiver *outbox.Receiver
	if config := cmp.Or(r.Config.Push, r.Config.Push03); config != nil {
		receiver = new(config.receiver())
		if err := x.checkInline(ctx, *receiver, message.TaskID); err != nil {
			return nil, nil, err
		}
	}
	request := x.runRequest(r, message)
	request.MustNotQueueForWorker = !streams && r.blocks()
	if request.ReplyTo.UnmarshalText([]byte(message.TaskID)) != nil || message.TaskID != "" && request.ReplyTo.IsZero() {
		return nil, nil, noSuchTask(message.TaskID)
	}
	started, err := x.answerApprovals(ctx, message)
	if started == nil && err == nil {
		started, err = x.Runs.Start(ctx, x.caller, request)
	}
	if fault.NotFound.Is(err) && message.TaskID != "" {
		err = noSuchTask(message.TaskID)
	}
	if err == nil && receiver != nil {
		_, err = x.Outbox.Subscribe(ctx, x.caller, started.Run, *receiver, !started.Replayed) // a resend would find the run, and try again
	}
	return started, r, err
}

// checkInline refuses a message's receiver while the agent has yet to get the message.
func (x *exchange) checkInline(ctx context.Context, r outbox.Receiver, id a2a.TaskID) error {
	if err := x.checkReceiver(ctx, r); err != nil || id == "" {
		return err
	}
	task, err := x.task(ctx, access.RunsRead, id)
	if err != nil {
		return err
	}
	return x.Outbox.CheckRoom(ctx, task.Latest.Task(), r)
}

func (x *exchange) viewOf(ctx context.Context, started *store.Run, r *sendRequest) (*view, error) {
	task, err := x.Runs.TaskOf(ctx, started)
	if err != nil {
		return nil, err
	}
	return x.view(ctx, task, wanted{history: r.Config.HistoryLength})
}

// SendMessage implements a2asrv.RequestHandler.
func (*Server) SendMessage(ctx context.Context, request *a2a.SendMessageRequest) (a2a.SendMessageResult, error) {
	return serve(ctx, request.Tenant, access.AgentsRun, func(x *exchange) (a2a.SendMessageResult, error) {
		started, r, err := x.start(ctx, request, false)
		if err != nil {
			return nil, err
		}
		if r.blocks() {
			// The run is accepted, so whatever cuts the wait short, the caller must learn its id.
			_ = x.Runs.AwaitEnd(ctx, started, route.KeepAlive, func() {
				if x.relay != nil {
					x.relay.KeepAlive()
				}
			})
		}
		shown, err := x.viewOf(ctx, started.Run, r)
		if err == nil && shown.latest.Ended() {
			x.Runs.Erase(started.ID)
		}
		switch {
		case err != nil:
			return nil, err
		case shown.reply != nil && r.blocks():
			return x.adaptMessage(shown.reply), nil
		}
		return x.adaptTask(shown.Task), nil
	})
}

// SendStreamingMessage implements a2asrv.RequestHandler.
func (*Server) SendStreamingMessage(ctx context.Context, request *a2a.SendMessageRequest) iter.Seq2[a2a.Event, error] {
	return serveStream(ctx, request.Tenant, access.AgentsRun, func(s *stream) error {
		started, r, err := s.start(ctx, request, true)
		if err != nil {
			return err
		}
		shown, err := s.viewOf(ctx, started.Run, r)
		if err != nil {
			return err
		}
		if err := s.send(shown.Task); err != nil {
			return err
		}
		if shown.latest.Ended() {
			err = s.sendLast(shown.latest, shown.Status)
		} else {
			err = s.follow(ctx, shown.latest, shown.latest.LastSequence, true)
		}
		if err == nil {
			s.Runs.Erase(started.ID)
		}
		return err
	})
}
