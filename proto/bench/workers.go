package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"patchbay/app/dispatch"
	"patchbay/app/payload"
	"patchbay/app/run"
	"patchbay/proto/rest"
	"patchbay/proto/worker"
	"patchbay/store"
)

const (
	busyWorkers, slotsEach = 8, 8
	idleWorkers            = 1000
)

// attach connects a worker, with a token of its own, until ctx ends.
func (t *target) attach(ctx context.Context, agent string, capacity int) (worker.Conn, error) {
	var token struct {
		Secret string `json:"plaintext_token"`
	}
	if err := t.owner.Call(ctx, http.MethodPost, "/creator/agent-tokens", map[string]string{"name": "bench", "agent_id": t.agents[agent]}, &token); err != nil {
		return nil, err
	}
	client := worker.Client{URL: t.api.URL, Token: token.Secret, NodeID: worker.NodeOfToken(token.Secret), Transport: t.transport}
	hello := &dispatch.Hello{
		SessionName: dispatch.SessionName{NodeID: client.NodeID, WorkerID: "bench", SessionID: store.NewID()},
		Epoch:       1, NodeVersion: "bench", Capacity: &capacity, Features: dispatch.Features, ContractDigest: dispatch.ContractDigest,
	}
	hello.AgentID, _ = store.ParseID(t.agents[agent])
	conn, err := client.DialSocket(ctx, hello)
	if err == nil {
		context.AfterFunc(ctx, conn.Close)
	}
	return conn, err
}

// workerRuns has instant workers echo each run over sockets, after so many events, one for each ack.
func workerRuns(events int) func(context.Context, *target) (request, error) {
	return func(ctx context.Context, t *target) (request, error) {
		const agent = "workers"
		if err := t.addAgent(ctx, agent, map[string]any{"connection_mode": store.ModeRuntime}); err != nil {
			return nil, err
		}
		working, fail := context.WithCancelCause(ctx)
		context.AfterFunc(ctx, func() { fail(nil) })
		for range busyWorkers {
			conn, err := t.attach(ctx, agent, slotsEach)
			if err != nil {
				return nil, err
			}
			for range slotsEach {
				go func() { fail(work(working, conn, events)) }()
			}
		}
		return func(ctx context.Context, n int64) error {
			_, err := t.echo(ctx, t.api.URL+rest.Prefix+"/runs"+waitFlag, agent, n, smallInput)
			return errors.Join(context.Cause(working), err)
		}, nil
	}
}

func work(ctx context.Context, conn worker.Conn, events int) error {
	// The reference limits each socket's rate, and expects to be asked again.
	call := func(op worker.Operation, request, answer any) error {
		for {
			if err := conn.Call(ctx, op, request, answer); !worker.HasCode(err, "RATE_LIMITED") {
				return err
			}
			time.Sleep(10 * time.Millisecond)
		}
	}
	for {
		pushed, err := conn.Next(ctx)
		offer, isOffer := pushed.(*dispatch.Offer)
		if !isOffer {
			return errors.Join(errors.New("a worker got no offer"), err)
		}
		if err := call(worker.Ack, offer.About, nil); err != nil {
			return err
		}
		for seq := range int64(events) {
			event := dispatch.Event{About: offer.About, EventName: dispatch.EventName{ID: store.NewID(), Seq: seq + 1}, Type: run.EventMessage, Payload: payload.Text("token")}
			var ack dispatch.EventAck
			if err := call(worker.Event, &event, &ack); err != nil || ack.EventName != event.EventName {
				return errors.Join(errors.New("an event was not acknowledged"), err)
			}
		}
		result := dispatch.Result{About: offer.About, ResultContent: dispatch.ResultContent{
			ID: store.NewID(), Status: store.Success, DurationMS: new(int64(0)), FinalEventSeq: new(int64(events)), Output: offer.Input,
		}}
		if err := call(worker.Result, &result, nil); err != nil {
			return err
		}
	}
}

// measureIdleWorkers watches for four scenarios' time, which by default takes in two rounds of pings.
func (b *benchmark) measureIdleWorkers(ctx context.Context, scratch string) error {
	dir := filepath.Join(scratch, "idle")
	lastWrite := func() time.Time {
		info, err := os.Stat(filepath.Join(dir, "patchbay.db-wal"))
		if err != nil {
			return time.Now() // which then counts as a write
		}
		return info.ModTime()
	}
	return b.withServer(ctx, scratch, []string{"--data", dir}, func(p *process, t *target) error {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		before := p.memory("VmRSS")
		err := t.addAgent(ctx, "idle", map[string]any{"connection_mode": store.ModeRuntime})
		for i := 0; i < idleWorkers && err == nil; i++ {
			_, err = t.attach(ctx, "idle", 1)
		}
		if err != nil {
			return err
		}
		attached, watched := lastWrite(), 4*b.duration
		time.Sleep(watched)
		b.fact(fmt.Sprint(idleWorkers, " idle workers"), fmt.Sprintf("add %s; wrote to disk in %v: %v",
			mebibytes(p.memory("VmRSS")-before), watched, !lastWrite().Equal(attached)))
		return nil
	})
}
