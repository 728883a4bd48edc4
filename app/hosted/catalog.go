package hosted

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"patchbay/app/agent"
	"patchbay/store"
)

// Catalog is the models and the MCP servers that the operator has named. It is never changed.
type Catalog struct {
	Models  map[string]*Model
	Servers map[string]*Server
}

// DefaultModel is the name of the model of an agent that names none.
const DefaultModel = "default"

// The ways to ask a model for JSON, strictest first.
const (
	FormatSchema = "json_schema"
	FormatObject = "json_object"
	FormatPrompt = "prompt"
)

// Model is a model on a server that speaks Chat Completions.
type Model struct {
	// Name is the operator's, and ID the server's.
	Name, ID              string
	URL, APIKey, Provider string
	Temperature           *float64
	MaxOutputTokens       int
	// Format is the first way in which to ask for JSON.
	Format string
	Stream bool
	// Patience is the longest that the server may stay silent.
	Patience time.Duration
	// Shared lets users who are not admins make agents with it.
	Shared bool
}

// Server is an MCP server.
type Server struct {
	Name string
	// Endpoint is a URL, or stdio: and the name.
	Endpoint, Token string
	Timeout         time.Duration
	Shared          bool
}

func (c *Catalog) model(name string, trusted bool) (*Model, error) {
	return pick("models", c.Models, name, func(m *Model) bool { return trusted || m.Shared })
}

func (c *Catalog) server(name string, trusted bool) (*Server, error) {
	return pick("mcp_servers", c.Servers, name, func(s *Server) bool { return trusted || s.Shared })
}

// pick tells nobody of an entry that is not for them.
func pick[T any](section string, named map[string]*T, name string, usable func(*T) bool) (*T, error) {
	if entry := named[name]; entry != nil && usable(entry) {
		return entry, nil
	}
	others := slices.DeleteFunc(slices.Sorted(maps.Keys(named)), func(name string) bool { return !usable(named[name]) })
	if len(others) == 0 {
		others = []string{"none"}
	}
	return nil, fmt.Errorf("the server's config file has no [%s.%.80s] that this agent may use (it may use: %s); only an admin can use one without shared = true",
		section, name, strings.Join(others, ", "))
}

// The roles of a message.
const (
	RoleSystem    = "system"
	RoleUser      = "user"
	RoleAssistant = "assistant"
	RoleTool      = "tool"
)

// Message is one entry of what a model is shown.
type Message struct {
	Role  string     `json:"role"`
	Text  string     `json:"text,omitzero"`
	Calls []ToolCall `json:"calls,omitempty"`
	// CallID names the call that a tool's message answers.
	CallID string `json:"call_id,omitzero"`
}

// ToolCall is a call as a model made it. Its arguments may be anything.
type ToolCall struct {
	ID        string `json:"id"`
	Name      string `json:"name"`
	Arguments string `json:"arguments"`
}

// ToolSpec tells a model of a tool.
type ToolSpec struct {
	Name        string         `json:"name"`
	Description string         `json:"description,omitzero"`
	Parameters  jsontext.Value `json:"parameters,omitzero"`
}

// Prompt is one call of a model.
type Prompt struct {
	ModelID         string
	Messages        []Message
	Tools           []ToolSpec
	Temperature     *float64
	MaxOutputTokens int
	// Schema, if set, is what the reply is to fit.
	Schema jsontext.Value
}

// Reply is a model's answer.
type Reply struct {
	Text, Reasoning string
	Calls           []ToolCall
	Usage           store.TokenUsage
	// Truncated means that the model ran out of tokens.
	Truncated bool
}

// Models calls models.
type Models interface {
	// Complete passes each piece of the reply's text to say as it comes. Its own errors are *run.Failure.
	Complete(ctx context.Context, model *Model, prompt *Prompt, say func(text string) error) (*Reply, error)
	// Ping checks that the model's server answers, and takes the key.
	Ping(ctx context.Context, model *Model) error
}

// Tools calls MCP servers. Each caller has its own session with one.
type Tools interface {
	List(ctx context.Context, server *Server, caller store.ID) ([]agent.Offer, error)
	// Call returns the tool's structured content, or else its text as a JSON string.
	Call(ctx context.Context, server *Server, caller store.ID, tool string, arguments jsontext.Value) (jsontext.Value, error)
}
