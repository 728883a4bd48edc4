package mcp

import (
	"cmp"
	"context"
	stdjson "encoding/json"
	"fmt"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"patchbay/app/agent"
	"patchbay/app/payload"
	"patchbay/app/run"
	"patchbay/store"
)

// maxToolName leaves room for a client's own prefix, such as mcp__patchbay__, in the 64 characters that models accept.
const maxToolName = 48

// toolName is the agent's slug or, if that is too long, its start and a hash of it.
func toolName(slug string) string {
	if len(slug) <= maxToolName {
		return slug
	}
	hash := "_" + store.ID{}.Derive(slug, 0).String()[:8]
	return slug[:maxToolName-len(hash)] + hash
}

const textInput = `{"type": "object", "properties": {"text": {"type": "string", "description": "What to say to the agent."}}}`

func toolOf(own *store.Agent) *mcp.Tool {
	capability := cmp.Or(own.Capability, &store.Capability{InputSchema: jsontext.Value(textInput)})
	return &mcp.Tool{
		Name: toolName(own.Slug), Title: own.Name, InputSchema: listable(capability.InputSchema),
		Description: cmp.Or(own.Description, capability.Summary, "Run the agent "+own.Name+"."),
	}
}

// listable respells what a schema may say but MCP's own does not allow, for which some clients refuse the whole list.
func listable(schema jsontext.Value) jsontext.Value {
	members := payload.Open(schema).With("type", "object")
	if properties := payload.Open(members.Get("properties")); properties != nil {
		asObject := map[jsontext.Kind]string{'t': `{}`, 'f': `{"not":{}}`}
		for i, property := range properties {
			if spelled, isBoolean := asObject[property.Value.Kind()]; isBoolean {
				properties[i].Value = jsontext.Value(spelled)
			}
		}
		members = members.With("properties", properties)
	}
	return payload.Encode(members)
}

// agentNamed finds the agent that is the caller's tool of this name, or nil.
func (u *toolUse) agentNamed(ctx context.Context) (*store.Agent, error) {
	var candidates []*store.Agent
	if isShortened := strings.Contains(u.name, "_"); isShortened {
		var err error
		if candidates, err = u.agents.AllChosen(ctx, u.call.Caller); err != nil {
			return nil, err
		}
	} else if target, err := u.agents.Find(ctx, u.name); target != nil {
		candidates = append(candidates, target.Agent)
	} else if err != nil {
		return nil, err
	}
	for _, candidate := range candidates {
		if toolName(candidate.Slug) == u.name && agent.Chosen(u.call.Caller, candidate) {
			return candidate, nil
		}
	}
	return nil, nil
}

// callAgent answers as any tool would: with the output, or an error. It returns nil if there is no such tool.
func (u *toolUse) callAgent(ctx context.Context) (*mcp.CallToolResult, error) {
	own, err := u.agentNamed(ctx)
	if own == nil {
		return nil, err
	}
	ended, err := u.runToEnd(ctx, &newRunArgs{Agent: own.ID.String(), Input: u.arguments})
	if err != nil {
		return nil, err
	}
	result := resultOf(ended.Run)
	result.Meta = mcp.Meta{"run_id": ended.ID}
	return result, nil
}

func resultOf(r *store.Run) *mcp.CallToolResult {
	if r.Status != store.Success {
		code, message := r.ErrorCode, r.ErrorMessage
		if r.Paused() {
			code, message = "APPROVAL_REQUIRED", "the run waits for the user, who can answer with `patchbay approvals`; then follow it with get_run"
		} else if !r.Ended() {
			code, message = "RUN_NOT_ENDED", "the wait was cut short, but the run goes on; follow it with get_run"
		}
		result := objectResult(payload.Encode(map[string]any{"run_id": r.ID, "status": r.Status, "error": map[string]string{"code": code, "message": message}}))
		result.IsError = true
		return result
	}
	result := objectResult(run.Answer(r.Output))
	var original mcp.CallToolResult
	if r.Mode == agent.MCPMode && stdjson.Unmarshal(payload.Open(r.Output).Get(run.MCPResultMember), &original) == nil && len(original.Content) > 0 {
		own := payload.Open(r.Output).Without(run.MCPResultMember, "text")
		if result.Content, result.StructuredContent = original.Content, original.StructuredContent; len(own) > 0 {
			result.StructuredContent = payload.Encode(payload.Open(r.Output).Without(run.MCPResultMember))
		}
	} else if text, isPlain := run.PlainText(r.Output); isPlain {
		result.Content = []mcp.Content{&mcp.TextContent{Text: text}}
	}
	if result.IsError = r.TaskState != "" && !r.Waiting(); run.AsksForInput(r.TaskState) {
		result.Content = append(result.Content, &mcp.TextContent{Text: fmt.Sprintf(
			"The agent needs more to go on. Answer it by calling run_agent with agent_id %q, reply_to %q, and the answer as input.", r.AgentID, r.ID)})
	}
	return result
}
