package mcp

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"patchbay/app/payload"
	"patchbay/app/run"
	"patchbay/proto/upstream"
)

// tap is a transport that takes results and progress before the library does. That would
// decode a result and so change it, and may handle a call's last progress after its result.
type tap struct {
	transport mcp.Transport
	// revision is the one that the handshake agreed on. The library tells only a transport of its own.
	revision atomic.Value

	mu      sync.Mutex
	byID    map[jsonrpc.ID]*request
	byToken map[string]*request
}

func newTap(transport mcp.Transport) *tap {
	return &tap{transport: transport, byID: map[jsonrpc.ID]*request{}, byToken: map[string]*request{}}
}

// request is one whose result is wanted as it was sent.
type request struct {
	// method tells it from what the library sends on its behalf, such as a tools/list to learn a tool's headers.
	method string
	ids    []jsonrpc.ID

	mu     sync.Mutex
	result jsontext.Value
	// emit is nil once the request is over.
	emit  run.Emit
	abort func(error)
}

type (
	requestKey struct{}
	// callKey holds the *jsonrpc.Request that is being written.
	callKey struct{}
)

// request returns the result of what send sends. Progress with the token becomes events.
func (t *tap) request(ctx context.Context, method, token string, emit run.Emit, send func(context.Context) error) (jsontext.Value, error) {
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	r := &request{method: method, emit: emit, abort: abort}
	t.mu.Lock()
	t.byToken[token] = r
	t.mu.Unlock()

	err := send(context.WithValue(ctx, requestKey{}, r))

	t.mu.Lock()
	delete(t.byToken, token)
	for _, id := range r.ids {
		delete(t.byID, id)
	}
	t.mu.Unlock()
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.emit = nil; err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return r.result, err
}

// abortRequest ends with err the request, if any, that ctx is for. It returns err.
func abortRequest(ctx context.Context, err error) error {
	if r, ok := ctx.Value(requestKey{}).(*request); ok {
		r.abort(err)
	}
	return err
}

// Connect implements mcp.Transport.
func (t *tap) Connect(ctx context.Context) (mcp.Connection, error) {
	connection, err := t.transport.Connect(ctx)
	return &tapped{connection, t}, err
}

type tapped struct {
	mcp.Connection
	*tap
}

func (t *tapped) Write(ctx context.Context, message jsonrpc.Message) error {
	if call, ok := message.(*jsonrpc.Request); ok && call.IsCall() {
		ctx = context.WithValue(ctx, callKey{}, call)
		if r, ok := ctx.Value(requestKey{}).(*request); ok && r.method == call.Method {
			t.mu.Lock()
			t.byID[call.ID], r.ids = r, append(r.ids, call.ID)
			t.mu.Unlock()
		}
	}
	return t.Connection.Write(ctx, message)
}

func (t *tapped) Read(ctx context.Context) (jsonrpc.Message, error) {
	for {
		message, err := t.Connection.Read(ctx)
		switch message := message.(type) {
		case *jsonrpc.Request:
			if message.Method == "notifications/progress" {
				t.progress(message.Params)
				continue
			}
		case *jsonrpc.Response:
			if message.Error == nil {
				t.take(message)
			}
		}
		return message, err
	}
}

func (t *tap) take(response *jsonrpc.Response) {
	t.mu.Lock()
	r := t.byID[response.ID]
	t.mu.Unlock()
	result, fields, err := upstream.Parse(response.Result)
	if r == nil {
		if revision := fields.FirstText("protocolVersion"); revision != "" {
			t.revision.CompareAndSwap(nil, revision)
		}
		if fields.Get("tools") != nil { // the library must not answer a later listing from its cache, out of our sight
			response.Result = []byte(payload.Encode(fields.Without("ttlMs")))
		}
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	switch r.result = result; {
	case err != nil:
		response.Result, response.Error = nil, unreadable(err)
	case fields.FirstText("resultType") == "input_required": // the library would repeat the call
		response.Result, response.Error = nil, run.Fail(CodeInputRequired, "the tool asked for more input, such as by elicitation or sampling, which Patchbay cannot give")
	default:
		response.Result = []byte("{}")
	}
}

func (t *tap) progress(params []byte) {
	_, fields, _ := upstream.Parse(params)
	t.mu.Lock()
	r := t.byToken[fields.FirstText("progressToken")]
	t.mu.Unlock()
	if r == nil {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.emit != nil {
		if err := r.emit(run.EventStatus, payload.Encode(fields.Without("progressToken", "_meta").With("status", "working"))); err != nil {
			r.abort(err)
		}
	}
}

// converse sends one message on a connection of its own. For a call, each gets all that comes back, through the response.
func converse(ctx context.Context, transport mcp.Transport, message jsonrpc.Message, each func(jsonrpc.Message)) error {
	connection, err := transport.Connect(ctx)
	if err != nil {
		return err
	}
	defer connection.Close()
	call, isRequest := message.(*jsonrpc.Request)
	if err := connection.Write(ctx, message); err != nil || !isRequest || !call.IsCall() {
		return err
	}
	for {
		answer, err := connection.Read(ctx)
		if err != nil {
			return err
		}
		response, isResponse := answer.(*jsonrpc.Response)
		if isResponse && response.Error != nil {
			return response.Error
		}
		if each(answer); isResponse {
			return nil
		}
	}
}
