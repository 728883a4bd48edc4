package server_test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/tidwall/gjson"

	"patchbay/proto/patchbaytest"
)

// thinking plays a model server, whose answer to a request is the body of a stream.
func thinking(t *testing.T, think func(request gjson.Result) string) *endpoint {
	return newEndpoint(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		answering(200, "text/event-stream", think(gjson.ParseBytes(body)))(w, r)
	})
}

// replying gives these streams in turn, and then the last again.
func replying(t *testing.T, streams ...string) *endpoint {
	var asked atomic.Int32
	return thinking(t, func(gjson.Result) string { return streams[min(int(asked.Add(1)), len(streams))-1] })
}

func delta(fields obj) string {
	return "data: " + asJSON(obj{"choices": []obj{{"index": 0, "delta": fields}}}) + "\n\n"
}

// finishing ends a stream. Each reply costs 10 tokens in, and 3 out.
func finishing(reason string) string {
	return `data: {"choices":[{"delta":{},"finish_reason":"` + reason + `"}]}` + "\n\n" +
		`data: {"choices":[],"usage":{"prompt_tokens":10,"completion_tokens":3}}` + "\n\ndata: [DONE]\n\n"
}

func says(pieces ...string) string {
	var stream strings.Builder
	for _, piece := range pieces {
		stream.WriteString(delta(obj{"content": piece}))
	}
	return stream.String() + finishing("stop")
}

// calls takes pairs of a tool's name and its arguments.
func calls(pairs ...string) string {
	var stream strings.Builder
	for i := 0; i < len(pairs); i += 2 {
		stream.WriteString(delta(obj{"tool_calls": []obj{{"index": i / 2, "id": fmt.Sprint("call_", i/2), "function": obj{"name": pairs[i], "arguments": pairs[i+1]}}}}))
	}
	return stream.String() + finishing("tool_calls")
}

func lastMessage(request gjson.Result) gjson.Result { return request.Get("messages.@reverse.0") }

// relaying makes these calls, and then says the last result.
func relaying(t *testing.T, pairs ...string) *endpoint {
	return thinking(t, func(request gjson.Result) string {
		if last := lastMessage(request); last.Get("role").String() == "tool" {
			return says(last.Get("content").String())
		}
		return calls(pairs...)
	})
}

// hosting is a config whose default model is at an endpoint. More may add keys to that model, then other tables.
func hosting(model *endpoint, more string) patchbaytest.Option {
	return patchbaytest.WithConfig("[models.default]\nurl = '" + model.url + "/v1'\nmodel = 'tiny'\n" + more)
}

// toolCalls drains the calls of tools that an MCP endpoint has had.
func (e *endpoint) toolCalls() (names []string) {
	for len(e.calls) > 0 {
		if call := <-e.calls; call.Get("method").String() == "tools/call" {
			names = append(names, call.Get("params.name").String())
		}
	}
	return names
}
