package server_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"patchbay/app/dispatch"
	"patchbay/proto/worker"
	"patchbay/store"
)

var transports = []string{dispatch.WebSocket, dispatch.LongPoll}

func overBothTransports(t *testing.T, test func(*testing.T, string)) { overEach(t, transports, test) }

// hand is a worker that a test works by hand.
type hand struct {
	t       *testing.T
	client  *worker.Client
	hello   dispatch.Hello
	tokenID string
	worker.Conn
}

func (c caller) workerAgent(fields obj) string {
	c.t.Helper()
	if fields == nil {
		fields = obj{}
	}
	fields["connection_mode"] = "runtime"
	return c.addAgent(fields)
}

// hire makes a token for an agent, and a worker that has yet to attach.
func (c caller) hire(agent string, capacity int) *hand {
	c.t.Helper()
	token := c.post("/creator/agent-tokens", obj{"name": "worker", "agent_id": agent}).is(201)
	secret := token.at("plaintext_token")
	h := &hand{t: c.t, tokenID: token.at("id"), client: &worker.Client{URL: c.base, Token: secret, NodeID: worker.NodeOfToken(secret), Transport: c.transport}}
	h.hello = dispatch.Hello{
		SessionName: dispatch.SessionName{NodeID: h.client.NodeID, WorkerID: "w", SessionID: store.NewID()},
		Epoch:       1, NodeVersion: "1", Capacity: &capacity, Features: dispatch.Features, ContractDigest: dispatch.ContractDigest,
	}
	h.hello.AgentID, _ = store.ParseID(agent)
	return h
}

func (h *hand) dial(transport string) error {
	dial := h.client.DialSocket
	if transport == dispatch.LongPoll {
		dial = h.client.DialPoll
	}
	conn, err := dial(h.t.Context(), new(h.hello))
	if err == nil {
		h.Conn = conn
		h.t.Cleanup(conn.Close)
	}
	return err
}

func (h *hand) attach(transport string) *hand {
	h.t.Helper()
	equal(h.t, h.dial(transport), nil)
	return h
}

// follow points the worker at the server that has replaced its own.
func (h *hand) follow(s *site) *hand {
	h.client = &worker.Client{URL: s.base, Token: h.client.Token, NodeID: h.client.NodeID, Transport: s.transport}
	return h
}

// nextProcess makes it the worker's next process.
func (h *hand) nextProcess() *hand {
	h.hello.SessionID, h.hello.Epoch = store.NewID(), h.hello.Epoch+1
	return h
}

func (h *hand) pushed() (any, error) {
	ctx, cancel := context.WithTimeout(h.t.Context(), 20*time.Second)
	defer cancel()
	return h.Next(ctx)
}

func (h *hand) offer() *dispatch.Offer {
	h.t.Helper()
	pushed, err := h.pushed()
	offer, isOffer := pushed.(*dispatch.Offer)
	if !isOffer {
		h.t.Fatalf("got %v and %v, want an offer", pushed, err)
	}
	return offer
}

func (h *hand) take() *dispatch.Offer {
	h.t.Helper()
	offer := h.offer()
	equal(h.t, h.ack(offer), "")
	return offer
}

// code is a refusal's code, or "" for a success.
func code(err error) string {
	if refusal, ok := errors.AsType[*worker.Refusal](err); ok {
		return refusal.Code
	}
	return strings.TrimPrefix(fmt.Sprint(err), "<nil>")
}

func (h *hand) try(op worker.Operation, request, answer any) string {
	ctx, cancel := context.WithTimeout(h.t.Context(), 20*time.Second)
	defer cancel()
	return code(h.Call(ctx, op, request, answer))
}

var someLoad = dispatch.Load{Capacity: new(1), Inflight: new(0)}

func (h *hand) ack(o *dispatch.Offer) string { return h.try(worker.Ack, o.About, nil) }

func (h *hand) reject(o *dispatch.Offer) string {
	return h.try(worker.Reject, dispatch.Reject{About: o.About, Reason: "NODE_AT_CAPACITY", Load: someLoad}, nil)
}

func (h *hand) renew(o *dispatch.Offer) string {
	return h.try(worker.Renew, dispatch.Renew{About: o.About, LastEventSeq: new(int64(0)), Load: someLoad}, nil)
}

// eventOf and resultOf give the same message each time.
func eventOf(o *dispatch.Offer, seq int64) *dispatch.Event {
	return &dispatch.Event{
		About: o.About, EventName: dispatch.EventName{ID: o.Attempt.AttemptID.Derive("event", int(seq)), Seq: seq},
		Type: "run.message.delta", Payload: fmt.Appendf(nil, `{"text":"%d/%d"}`, o.Attempt.Fence, seq),
	}
}

// resultOf is a failure if it has no output: one that may be retried.
func resultOf(o *dispatch.Offer, events int64, output string) *dispatch.Result {
	result := &dispatch.Result{About: o.About, ResultContent: dispatch.ResultContent{
		ID: o.Attempt.AttemptID.Derive("result", 1), Status: store.Success, DurationMS: new(int64(7)), FinalEventSeq: &events, Output: jsontext.Value(output),
	}}
	if output == "" {
		result.Status, result.Output, result.Error = store.Failed, nil, &dispatch.ResultError{Code: "OOPS", Message: "it failed", Retryable: true}
	}
	return result
}

func (h *hand) event(o *dispatch.Offer, seq int64) string {
	return h.try(worker.Event, eventOf(o, seq), nil)
}

// finish sends a result, and returns the refusal's code or else the ack's classification.
func (h *hand) finish(o *dispatch.Offer, events int64, output string) string {
	var ack dispatch.ResultAck
	return h.try(worker.Result, resultOf(o, events, output), &ack) + ack.Classification
}

func (h *hand) resume(o *dispatch.Offer, withResult bool) string {
	spooled := dispatch.Spooled{About: o.About, LastAckedSeq: new(int64(0))}
	if withResult {
		spooled.PendingResultID, spooled.FinalEventSeq = resultOf(o, 0, "").ID, new(int64(0))
	}
	var decision dispatch.Decision
	return h.try(worker.Resume, dispatch.Resume{SessionName: h.hello.SessionName, Attempts: []dispatch.Spooled{spooled}}, &decision) + decision.Decision
}

// inflight asks to drain, which waits for the worker's earlier requests, and returns the slots that it holds.
func (h *hand) inflight() int {
	h.t.Helper()
	var answer dispatch.Drain
	equal(h.t, h.try(worker.Drain, dispatch.Drain{Deadline: 1, Reason: "TEST", Load: dispatch.Load{Capacity: new(0), Inflight: new(0)}}, &answer), "")
	return *answer.Inflight
}

func pathOf(o *dispatch.Offer) string { return "/runs/" + o.Attempt.RunID.String() }

// until repeats a request until its answer has a value. It is for state that has no signal of its own.
func (c caller) until(path, field, want string, between func()) {
	c.t.Helper()
	for giveUp := time.Now().Add(20 * time.Second); time.Now().Before(giveUp); between() {
		if c.get(path).at(field) == want {
			return
		}
	}
	c.get(path).is(200, field, want)
}
