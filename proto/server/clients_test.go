package server_test

import (
	"context"
	"maps"
	"net/http"
	"testing"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2aclient"
	"github.com/a2aproject/a2a-go/v2/a2aclient/agentcard"
	"github.com/a2aproject/a2a-go/v2/a2acompat/a2av0"
	a2agrpc "github.com/a2aproject/a2a-go/v2/a2agrpc/v1"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"patchbay/proto/patchbaytest"
	"patchbay/proto/upstream"
)

var withGRPC = patchbaytest.WithEnv(env{"A2A_GRPC_ENABLED": "true", "A2A_GRPC_PORT": "0"})

func (c caller) httpClient() *http.Client {
	return &http.Client{Transport: upstream.RoundTripper(func(r *http.Request) (*http.Response, error) {
		r.Header.Set("Authorization", "Bearer "+c.token)
		return c.transport.RoundTrip(r)
	})}
}

type bearer struct {
	a2aclient.PassthroughInterceptor
	token string
}

func (b bearer) Before(ctx context.Context, r *a2aclient.Request) (context.Context, any, error) {
	r.ServiceParams["authorization"] = []string{"Bearer " + b.token}
	return ctx, nil, nil
}

var a2aBindings = []string{"JSON-RPC", "HTTP+JSON", "0.3", "gRPC"}

// a2aClient is the official one, made from the agent's URL alone.
func (c caller) a2aClient(binding, slug string) *a2aclient.Client {
	c.t.Helper()
	card, err := agentcard.NewResolver(c.httpClient()).Resolve(c.t.Context(), c.base+"/api/v1/a2a/agents/"+slug)
	equal(c.t, err, nil)
	client, err := a2aclient.NewFromCard(c.t.Context(), card, a2aclient.WithDefaultsDisabled(), a2aclient.WithCallInterceptors(bearer{token: c.token}),
		map[string]a2aclient.FactoryOption{
			"JSON-RPC": a2aclient.WithJSONRPCTransport(c.httpClient()), "HTTP+JSON": a2aclient.WithRESTTransport(c.httpClient()),
			"0.3":  a2av0.WithJSONRPCTransport(a2av0.JSONRPCTransportConfig{Client: c.httpClient()}),
			"gRPC": a2agrpc.WithGRPCTransport(grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy()),
		}[binding])
	equal(c.t, err, nil)
	c.t.Cleanup(func() { _ = client.Destroy() })
	return client
}

func saying(text string) *a2a.SendMessageRequest {
	return &a2a.SendMessageRequest{Message: a2a.NewMessage(a2a.MessageRoleUser, a2a.NewTextPart(text))}
}

// mcpClient is the official one. It speaks the newest revision unless one is given.
func (c caller) mcpClient(revision string, onProgress func(*mcp.ProgressNotificationParams)) *mcp.ClientSession {
	c.t.Helper()
	client := mcp.NewClient(&mcp.Implementation{Name: "test"}, &mcp.ClientOptions{
		ProgressNotificationHandler: func(_ context.Context, r *mcp.ProgressNotificationClientRequest) { onProgress(r.Params) },
	})
	session, err := client.Connect(c.t.Context(), &mcp.StreamableClientTransport{Endpoint: c.base + "/api/v1/mcp", HTTPClient: c.httpClient()},
		&mcp.ClientSessionOptions{ProtocolVersion: revision})
	equal(c.t, err, nil)
	c.t.Cleanup(func() { _ = session.Close() })
	return session
}

func envelope(method string, params any) obj {
	return obj{"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
}

func (c caller) a2a(slug, method string, params any) reply {
	c.t.Helper()
	return c.post("/a2a/agents/"+slug, envelope(method, params)).is(200)
}

// message has text, unless the fields give its parts.
func message(text string, fields obj) obj {
	whole := obj{"messageId": unique(), "role": "ROLE_USER", "parts": []obj{{"text": text}}}
	maps.Copy(whole, fields)
	return obj{"message": whole}
}

func (c caller) tool(name string, arguments any) reply {
	c.t.Helper()
	return c.post("/mcp", envelope("tools/call", obj{"name": name, "arguments": arguments})).is(200)
}

// slugOf adds an agent, and returns its slug.
func (c caller) slugOf(fields obj) string {
	c.t.Helper()
	spec := obj{"slug": unique()}
	maps.Copy(spec, fields)
	c.addAgent(spec)
	return spec["slug"].(string)
}

func overEach(t *testing.T, names []string, test func(*testing.T, string)) {
	for _, name := range names {
		t.Run(name, func(t *testing.T) { test(t, name) })
	}
}

// in returns the caller as one of a subtest's.
func (c caller) in(t *testing.T) caller {
	c.t = t
	return c
}
