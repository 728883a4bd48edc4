package mcp

import (
	"context"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"patchbay/app/agent"
	"patchbay/app/hosted"
	"patchbay/app/payload"
	"patchbay/app/run"
	"patchbay/proto/upstream"
	"patchbay/store"
)

// Toolbox implements hosted.Tools on a connector's sessions. A server is told nothing about the run.
type Toolbox struct{ Connector *Connector }

func targetOf(server *hosted.Server) *agent.Target {
	target := &agent.Target{Agent: &store.Agent{EndpointURL: server.Endpoint, EndpointTrusted: true}} // only the config file names one
	if server.Token != "" {
		target.Secrets.AuthHeader = "Bearer " + server.Token
	}
	return target
}

// List implements hosted.Tools.
func (t Toolbox) List(ctx context.Context, server *hosted.Server, caller store.ID) (offers []agent.Offer, err error) {
	target := targetOf(server)
	err = t.Connector.withSession(ctx, target, caller, func(s *session) (err error) {
		if s.library == nil {
			return s.refusal
		}
		offers, err = s.listTools(ctx)
		return err
	})
	if err != nil {
		return nil, upstream.BeforeCall(asFailure(err), target, run.HopTool)
	}
	return offers, nil
}

// Call implements hosted.Tools.
func (t Toolbox) Call(ctx context.Context, server *hosted.Server, caller store.ID, tool string, arguments jsontext.Value) (jsontext.Value, error) {
	params := &mcp.CallToolParams{Name: tool, Arguments: arguments}
	params.SetProgressToken(store.NewID().String())
	result, err := t.Connector.call(ctx, targetOf(server), caller, params, func(string, jsontext.Value) error { return nil })
	switch {
	case err != nil:
		return nil, err
	case payload.Absent(result.structured):
		return payload.Encode(result.text()), nil
	}
	return result.structured, nil
}
