package main

import (
	"context"
	"fmt"
	"net/http"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/google/uuid"

	"patchbay/app/payload"
	"patchbay/proto/rest"
)

type textPart struct {
	Text string `json:"text"`
}

func rpc(method, params string) []byte {
	return []byte(`{"jsonrpc":"2.0","id":1,"method":"` + method + `","params":` + params + `}`)
}

func sendsMessages(size int) func(context.Context, *target) (request, error) {
	return func(ctx context.Context, t *target) (request, error) {
		// OpenLinker serves no private agent over A2A.
		err := t.addAgent(ctx, "unlisted", map[string]any{"endpoint_url": t.agentsURL + "/echo", "visibility": "unlisted"})
		url := t.api.URL + rest.Prefix + "/a2a/agents/" + t.slugs["unlisted"]
		return func(ctx context.Context, n int64) error {
			var answer struct {
				Result struct {
					Task struct {
						Artifacts []struct {
							Parts []textPart `json:"parts"`
						} `json:"artifacts"`
					} `json:"task"`
				} `json:"result"`
			}
			text := textOf(n, size)
			message := `{"message":{"messageId":"` + uuid.NewString() + `","role":"ROLE_USER","parts":[{"text":"` + text + `"}]}}`
			err := t.send(ctx, http.MethodPost, url, rpc("SendMessage", message), &answer)
			if made := answer.Result.Task.Artifacts; err == nil && (len(made) == 0 || len(made[0].Parts) == 0 || made[0].Parts[0].Text != text) {
				err = fmt.Errorf("the task's first artifact is not %.40q", text)
			}
			return err
		}, err
	}
}

func callsTools(size int) func(context.Context, *target) (request, error) {
	return func(_ context.Context, t *target) (request, error) {
		return func(ctx context.Context, n int64) error {
			var answer struct {
				Result struct {
					Run runAnswer `json:"structuredContent"`
				} `json:"result"`
			}
			text := textOf(n, size)
			arguments := `{"agent_id":"` + t.agents["/echo"] + `","input":{"text":"` + text + `"},"idempotency_key":"` + uuid.NewString() + `"}`
			if err := t.send(ctx, http.MethodPost, t.api.URL+rest.Prefix+"/mcp", rpc("tools/call", `{"name":"run_agent","arguments":`+arguments+`}`), &answer); err != nil {
				return err
			}
			return answer.Result.Run.expect(text)
		}, nil
	}
}

// runsThrough is POST /run of an agent of another connection mode, which is served at the path of that name.
func runsThrough(mode string, size int) func(context.Context, *target) (request, error) {
	return func(ctx context.Context, t *target) (request, error) {
		err := t.addAgent(ctx, mode, map[string]any{"connection_mode": mode, "endpoint_url": t.agentsURL + "/" + mode, "mcp_tool_name": "echo"})
		return func(ctx context.Context, n int64) error {
			_, err := t.echo(ctx, t.api.URL+rest.Prefix+"/run", mode, n, size)
			return err
		}, err
	}
}

// answerRPC plays an MCP server or an A2A agent. It does the least that it can, as it shares the cores with the server.
func answerRPC(w http.ResponseWriter, r *http.Request) {
	var call struct {
		ID     jsontext.Value `json:"id"`
		Method string         `json:"method"`
		Params struct {
			Arguments jsontext.Value `json:"arguments"`
			Message   struct {
				Parts jsontext.Value `json:"parts"`
			} `json:"message"`
		} `json:"params"`
	}
	if err := json.UnmarshalRead(r.Body, &call); err != nil || call.ID == nil {
		w.WriteHeader(http.StatusAccepted)
		return
	}
	response := func(member string) string { return `{"jsonrpc":"2.0","id":` + string(call.ID) + `,` + member + `}` }
	reply := response(`"error":{"code":-32601,"message":"no such method"}`)
	w.Header().Set("Content-Type", "application/json")
	switch call.Method {
	case "initialize":
		reply = response(`"result":{"protocolVersion":"2025-11-25","capabilities":{"tools":{}},"serverInfo":{"name":"bench","version":"1"}}`)
	case "tools/list":
		reply = response(`"result":{"tools":[{"name":"echo","inputSchema":{"type":"object"}}]}`)
	case "tools/call":
		reply = response(`"result":{"content":[],"structuredContent":` + string(call.Params.Arguments) + `}`)
	case "SendStreamingMessage":
		w.Header().Set("Content-Type", "text/event-stream")
		reply = ""
		for _, event := range []string{
			`"task":{"id":"t","contextId":"c","status":{"state":"TASK_STATE_WORKING"}}`,
			`"artifactUpdate":{"taskId":"t","contextId":"c","lastChunk":true,"artifact":{"artifactId":"a","parts":` + string(call.Params.Message.Parts) + `}}`,
			`"statusUpdate":{"taskId":"t","contextId":"c","status":{"state":"TASK_STATE_COMPLETED"}}`,
		} {
			reply += "data: " + response(`"result":{`+event+`}`) + "\n\n"
		}
	}
	_, _ = w.Write([]byte(reply))
}

func serveCard(w http.ResponseWriter, _ *http.Request) {
	_, _ = w.Write(payload.Encode(map[string]any{
		"name": "bench", "capabilities": map[string]bool{"streaming": true},
		"supportedInterfaces": []map[string]string{{"url": "/a2a", "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}},
	}))
}
