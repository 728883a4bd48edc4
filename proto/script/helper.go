package script

import (
	"cmp"
	"context"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"patchbay/app/dispatch"
	"patchbay/app/fault"
	"patchbay/app/keys"
	"patchbay/app/payload"
	"patchbay/app/run"
	"patchbay/proto/route"
	"patchbay/store"
)

// HelperVariable names the variable that holds the helper's URL.
const HelperVariable = "PATCHBAY_RUN_URL"

// The helper's paths, below its URL.
const (
	EventsPath = "/events"
	CallPath   = "/call"
)

// Event is what a program posts to add to its run's log.
type Event struct {
	Type    string         `json:"event_type"`
	Payload jsontext.Value `json:"payload"`
}

// Call is what a program posts to run another agent.
type Call struct {
	Agent    string         `json:"agent_id"`
	Input    jsontext.Value `json:"input"`
	Metadata jsontext.Value `json:"metadata,omitzero"`
	Reason   string         `json:"reason,omitzero"`
}

// helper lets one attempt's program read its request, emit events and call other agents, without
// any token. It listens on loopback, under a secret path, for as long as the program runs.
type helper struct {
	url     string
	server  *http.Server
	attempt *run.Attempt

	mu   sync.Mutex
	emit run.Emit // nil once the attempt is over
}

func startHelper(ctx context.Context, attempt *run.Attempt, emit run.Emit) (*helper, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	secret := "/" + keys.NewSecret()
	h := &helper{url: "http://" + listener.Addr().String() + secret, attempt: attempt, emit: emit}
	router := route.NewRouter(route.Options{Site: route.NewSite(route.SiteOptions{Loopback: true}), Log: slog.New(slog.DiscardHandler)}, []route.Route{
		{Method: "GET", Path: secret, Handle: func(c *route.Call) error { return c.JSON(http.StatusOK, attempt.Body()) }},
		{Method: "POST", Path: secret + EventsPath, Handle: h.addEvent},
		{Method: "POST", Path: secret + CallPath, Handle: h.call},
	})
	h.server = &http.Server{Handler: router, ReadHeaderTimeout: time.Minute}
	go func() { _ = h.server.Serve(listener) }() // the program learns of a failure when it calls
	return h, nil
}

func (h *helper) stop() {
	_ = h.server.Close()
	h.mu.Lock()
	defer h.mu.Unlock()
	h.emit = nil
}

func (h *helper) addEvent(c *route.Call) error {
	var event Event
	if err := c.Decode(&event); err != nil {
		return err
	}
	if !payload.IsObject(event.Payload) || len(event.Payload) > run.MaxWorkerBytes {
		return fault.Invalid.New("payload must be an object of at most %d bytes", run.MaxWorkerBytes)
	}
	if err := dispatch.CheckEventType(event.Type); err != nil {
		return err
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.emit == nil || h.emit(event.Type, event.Payload) != nil {
		return fault.Conflict.New("the run has ended")
	}
	return c.Empty(http.StatusNoContent)
}

func (h *helper) call(c *route.Call) error {
	var call Call
	if err := c.Decode(&call); err != nil {
		return err
	}
	if h.attempt.Delegate == nil {
		return fault.Conflict.New("a check is not a run, so it cannot call other agents; use `patchbay run`")
	}
	result, err := h.attempt.Delegate(c.Context(), run.Delegation{
		Agent: call.Agent, Input: call.Input, Metadata: call.Metadata, Reason: call.Reason,
		IdempotencyKey: cmp.Or(c.R.Header.Get("Idempotency-Key"), store.NewID().String()),
	})
	if err != nil {
		return err
	}
	return c.JSON(http.StatusOK, result)
}
