package llm

import (
	"github.com/go-json-experiment/json/jsontext"

	"patchbay/app/hosted"
)

type request struct {
	Model               string         `json:"model"`
	Messages            []message      `json:"messages"`
	Tools               []declaration  `json:"tools,omitempty"`
	Temperature         *float64       `json:"temperature,omitzero"`
	MaxTokens           int            `json:"max_tokens,omitzero"`
	MaxCompletionTokens int            `json:"max_completion_tokens,omitzero"`
	Format              map[string]any `json:"response_format,omitempty"`
	Stream              bool           `json:"stream"`
	StreamOptions       jsontext.Value `json:"stream_options,omitzero"`
}

type message struct {
	Role string `json:"role"`
	// Content is sent even when empty, as some servers refuse a null.
	Content string     `json:"content"`
	Calls   []pastCall `json:"tool_calls,omitempty"`
	CallID  string     `json:"tool_call_id,omitzero"`
}

type pastCall struct {
	ID       string `json:"id"`
	Type     string `json:"type"`
	Function struct {
		Name      string `json:"name"`
		Arguments string `json:"arguments"`
	} `json:"function"`
}

type declaration struct {
	Type     string          `json:"type"`
	Function hosted.ToolSpec `json:"function"`
}

func requestOf(model *hosted.Model, prompt *hosted.Prompt, format string) *request {
	r := &request{Model: prompt.ModelID, Temperature: prompt.Temperature, MaxTokens: prompt.MaxOutputTokens, Stream: model.Stream}
	if model.Provider == "openai" { // its newer models refuse the name that every other server knows
		r.MaxTokens, r.MaxCompletionTokens = 0, r.MaxTokens
	}
	if r.Stream {
		r.StreamOptions = jsontext.Value(`{"include_usage":true}`)
	}
	switch format {
	case hosted.FormatSchema:
		r.Format = map[string]any{"type": format, format: map[string]any{"name": "answer", "schema": prompt.Schema}}
	case hosted.FormatObject:
		r.Format = map[string]any{"type": format}
	}
	for _, tool := range prompt.Tools {
		r.Tools = append(r.Tools, declaration{"function", tool})
	}
	for _, m := range prompt.Messages {
		sent := message{Role: m.Role, Content: m.Text, CallID: m.CallID, Calls: make([]pastCall, len(m.Calls))}
		for i, call := range m.Calls {
			past := &sent.Calls[i]
			past.ID, past.Type, past.Function.Name, past.Function.Arguments = call.ID, "function", call.Name, call.Arguments
		}
		r.Messages = append(r.Messages, sent)
	}
	return r
}
