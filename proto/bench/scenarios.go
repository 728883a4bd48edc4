package main

import (
	"context"
	"fmt"

	"patchbay/app/run"
	"patchbay/proto/rest"
	"patchbay/store"
)

const (
	usualCallers = 64
	smallInput   = 256
	largeInput   = 256 << 10
)

// scenario is one row of the report.
type scenario struct {
	name    string
	callers int
	// prepare returns the request to repeat. What it starts must end with its context.
	prepare func(context.Context, *target) (request, error)
	// each is how many of what is counted one request makes, if not 1.
	each int
	// ownFeature marks what OpenLinker Core cannot do.
	ownFeature bool
	// goal is printed in place of a comparison.
	goal string
}

var scenarios = []scenario{
	{name: "run", callers: usualCallers, prepare: runs(smallInput)},
	{name: "run, one caller", callers: 1, prepare: runs(smallInput)},
	{name: "get run", callers: usualCallers, prepare: reads},
	{name: "list runs", callers: 1, prepare: lists("/runs")},
	{name: "search runs", callers: 1, prepare: lists("/call-records?status=success&q=bench")},
	{name: "A2A SendMessage", callers: usualCallers, prepare: sendsMessages(smallInput)},
	{name: "MCP run_agent", callers: usualCallers, prepare: callsTools(smallInput)},
	{name: "run of an A2A agent", callers: usualCallers, prepare: runsThrough("a2a", smallInput), ownFeature: true},
	{name: "run of an MCP tool", callers: usualCallers, prepare: runsThrough("mcp_server", smallInput)},
	{name: "worker runs", callers: usualCallers, prepare: workerRuns(0)},
	{name: "worker events", callers: usualCallers, prepare: workerRuns(chunksPerStream), each: chunksPerStream},
	{name: "run, 256 KB", callers: 8, prepare: runs(largeInput)},
	{name: "start and stream 50 events", callers: usualCallers, prepare: streams, ownFeature: true},
	{name: "A2A SendMessage, 256 KB", callers: 8, prepare: sendsMessages(largeInput)},
	{name: "MCP run_agent, 256 KB", callers: 8, prepare: callsTools(largeInput)},
	{name: "run of an A2A agent, 256 KB", callers: 8, prepare: runsThrough("a2a", largeInput), ownFeature: true},
	{name: "run of an MCP tool, 256 KB", callers: 8, prepare: runsThrough("mcp_server", largeInput)},
}

func runs(size int) func(context.Context, *target) (request, error) {
	return func(_ context.Context, t *target) (request, error) {
		return func(ctx context.Context, n int64) error {
			_, err := t.run(ctx, n, size)
			return err
		}, nil
	}
}

// bare sends the same requests straight to the agent.
func bare(t *target, agentsURL string) request {
	return func(ctx context.Context, n int64) error {
		_, err := t.echo(ctx, agentsURL+"/echo", "/echo", n, smallInput)
		return err
	}
}

func storeRuns(ctx context.Context, t *target, count int) ([]string, error) {
	ids := make([]string, count)
	_, err := load{callers: usualCallers, count: int64(count)}.measure(ctx, func(ctx context.Context, n int64) (err error) {
		ids[n-1], err = t.run(ctx, n-1, smallInput)
		return err
	})
	return ids, err
}

func reads(ctx context.Context, t *target) (request, error) {
	ids, err := storeRuns(ctx, t, 1000)
	return func(ctx context.Context, n int64) error {
		n = n * 7919 % int64(len(ids)) // a prime stride, so that neighbours are not read together
		var answer runAnswer
		if err := t.get(ctx, "/runs/"+ids[n], &answer); err != nil {
			return err
		}
		return answer.expect(textOf(n, smallInput))
	}, err
}

func lists(path string) func(context.Context, *target) (request, error) {
	const pageSize = 20
	return func(ctx context.Context, t *target) (request, error) {
		ids, err := storeRuns(ctx, t, pageSize)
		return func(ctx context.Context, _ int64) error {
			var page rest.Items[struct{}]
			if err := t.get(ctx, path, &page); err != nil {
				return err
			}
			if len(page.Items) != pageSize || page.Total < len(ids) {
				return fmt.Errorf("%s gave %d of %d runs; expected a full page", path, len(page.Items), page.Total)
			}
			return nil
		}, err
	}
}

func streams(_ context.Context, t *target) (request, error) {
	api := t.api
	api.Transport = t.transport
	return func(ctx context.Context, n int64) error {
		started, err := t.post(ctx, api.URL+rest.Prefix+"/runs", "/stream", textOf(n, smallInput))
		if err != nil {
			return err
		}
		id, _ := store.ParseID(started.ID)
		deltas, last := 0, ""
		err = api.Stream(ctx, id, 0, func(event *rest.Event) error {
			if last = event.Type; last == run.EventMessage {
				deltas++
			}
			return nil
		})
		if err == nil && (deltas != chunksPerStream || last != run.EventCompleted) {
			err = fmt.Errorf("run %s streamed %d deltas, and ended with %q", id, deltas, last)
		}
		return err
	}, nil
}
