package hosted

import (
	"cmp"
	"context"
	"regexp"
	"slices"
	"strconv"

	"github.com/go-json-experiment/json/jsontext"

	"patchbay/app/access"
	"patchbay/app/agent"
	"patchbay/app/deployment"
	"patchbay/app/payload"
	"patchbay/app/run"
	"patchbay/store"
)

type toolKind int

const (
	mcpTool toolKind = iota
	agentTool
	skillTool
	subagentTool
	transferTool
	finishTool
	clientTool
)

// tool is something that the speaker may call.
type tool struct {
	deployment.Tool
	kind toolKind
	// spec has the name that the model knows it by.
	spec   ToolSpec
	server *Server
}

// toolbox is the allowlist: a call runs only through an entry here.
type toolbox []*tool

func (b toolbox) find(modelsName string) *tool {
	if i := slices.IndexFunc(b, func(t *tool) bool { return t.spec.Name == modelsName }); i >= 0 {
		return b[i]
	}
	return nil
}

func (b toolbox) specs() []ToolSpec {
	specs := make([]ToolSpec, len(b))
	for i, t := range b {
		specs[i] = t.spec
	}
	return specs
}

var notInFunctionName = regexp.MustCompile(`[^A-Za-z0-9_-]`)

// functionName keeps a name to what OpenAI accepts, which is less than MCP does.
func functionName(name string) string {
	return payload.Clip(notInFunctionName.ReplaceAllString(name, "_"), 64)
}

func (b *toolbox) add(t *tool, description string, parameters jsontext.Value) {
	name := functionName(t.Name)
	for n := 2; b.find(name) != nil; n++ {
		name = payload.Clip(name, 58) + "_" + strconv.Itoa(n)
	}
	if !payload.IsObject(parameters) {
		parameters = textParameters()
	}
	t.spec, *b = ToolSpec{name, description, parameters}, append(*b, t)
}

// textParameters is the schema of an object with these members, each a string.
func textParameters(names ...string) jsontext.Value {
	properties := map[string]any{}
	for _, name := range names {
		properties[name] = map[string]string{"type": "string"}
	}
	return payload.Encode(map[string]any{"type": "object", "properties": properties, "required": names})
}

// clientServer stands in events for the server of the caller's own tools.
const clientServer = "client"

func (x *execution) toolbox(ctx context.Context, f *frame) (box toolbox, err error) {
	speaker := x.speaker(f)
	if targets := x.transferTargets(f); targets != nil {
		box.add(&tool{Tool: deployment.Tool{Name: deployment.TransferTool}, kind: transferTool},
			"Hand the conversation to another agent, which then answers the user.", textParameters("agent_name"))
	}
	if speaker.Mode == deployment.Task {
		parameters := speaker.Schema
		if parameters == nil {
			parameters = textParameters("result")
		}
		box.add(&tool{Tool: deployment.Tool{Name: deployment.FinishTool}, kind: finishTool}, "End the task, and give its result.", parameters)
	}
	for _, name := range speaker.SubAgents {
		if child := x.plan.Deployment.Agent(name); child.Mode != deployment.Chat {
			box.add(&tool{Tool: deployment.Tool{Name: name}, kind: subagentTool}, child.Description, textParameters("request"))
		}
	}
	for _, allowed := range speaker.Tools {
		switch {
		case isMCP(speaker, allowed):
			err = x.addMCPTool(ctx, &box, allowed)
		case allowed.Server == "":
			err = x.addAgentTool(ctx, &box, allowed)
		default:
			box.add(&tool{Tool: allowed, kind: skillTool}, skillTools[allowed.Name].description, textParameters(skillTools[allowed.Name].parameters...))
		}
		if err != nil {
			return nil, err
		}
	}
	for _, spec := range x.client.Tools {
		// A caller must not be able to stand in for one of the agent's own tools.
		taken := slices.ContainsFunc(box, func(t *tool) bool { return t.Name == spec.Name || t.spec.Name == spec.Name })
		if f.isRoot() && spec.Name != "" && !taken {
			box.add(&tool{Tool: deployment.Tool{Server: clientServer, Name: spec.Name}, kind: clientTool}, spec.Description, spec.Parameters)
		}
	}
	return box, nil
}

func (x *execution) addMCPTool(ctx context.Context, box *toolbox, allowed deployment.Tool) error {
	server, err := x.serverOf(x.plan, allowed.Server)
	if err != nil {
		return err
	}
	offer, err := x.offerOf(ctx, server, x.attempt.Target.OwnerID, allowed.Name)
	box.add(&tool{Tool: allowed, kind: mcpTool, server: server}, offer.Description, offer.InputSchema)
	return err
}

// findAgent returns an agent that is a tool. One that the owner may not see is as good as absent.
func (c *Connector) findAgent(ctx context.Context, ownerID store.ID, slug string) (*agent.Target, error) {
	target, err := c.Agents.Find(ctx, slug)
	owner := &access.Principal{User: &store.User{ID: ownerID}}
	if err == nil && (target == nil || !owner.Sees(target.Agent)) {
		return nil, run.Fail(CodeToolMissing, "the agent's tools name the agent %q, and there is none; an MCP tool is written as server/tool", slug).At(run.HopTool)
	}
	return target, err
}

func (x *execution) addAgentTool(ctx context.Context, box *toolbox, allowed deployment.Tool) error {
	target, err := x.findAgent(ctx, x.attempt.Target.OwnerID, allowed.Name)
	if err != nil {
		return err
	}
	parameters := textParameters("text")
	if target.Capability != nil && payload.Open(target.Capability.InputSchema).Get("properties") != nil {
		parameters = target.Capability.InputSchema
	}
	box.add(&tool{Tool: allowed, kind: agentTool}, cmp.Or(target.Description, target.Name), parameters)
	return nil
}
