package llm

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"patchbay/app/hosted"
	"patchbay/app/payload"
	"patchbay/proto/upstream"
	"patchbay/store"
)

const maxCalls = 128

// chunk is one event of a stream, or a whole reply.
type chunk struct {
	Object  string         `json:"object"`
	Error   jsontext.Value `json:"error"`
	Choices []struct {
		Delta        piece  `json:"delta"`
		Message      piece  `json:"message"`
		FinishReason string `json:"finish_reason"`
	} `json:"choices"`
	Usage *struct {
		Prompt     uint32 `json:"prompt_tokens"`
		Completion uint32 `json:"completion_tokens"`
		Details    struct {
			Reasoning uint32 `json:"reasoning_tokens"`
		} `json:"completion_tokens_details"`
	} `json:"usage"`
}

type piece struct {
	Content          jsontext.Value `json:"content"`
	Refusal          string         `json:"refusal"`
	Reasoning        string         `json:"reasoning"`
	ReasoningContent string         `json:"reasoning_content"`
	Calls            []callPiece    `json:"tool_calls"`
}

type callPiece struct {
	Index    *int   `json:"index"`
	ID       string `json:"id"`
	Function struct {
		Name string `json:"name"`
		// Arguments are a piece of JSON in a string or, from some servers, the object itself.
		Arguments jsontext.Value `json:"arguments"`
	} `json:"function"`
}

type partialCall struct {
	index     int
	id, name  string
	arguments []byte
}

// reading puts a reply together.
type reading struct {
	say             func(string) error
	text, reasoning strings.Builder
	calls           []*partialCall
	usage           store.TokenUsage
	finishReason    string
	size            int
}

// readStream goes by lines, as one server reports errors in a field that server-sent events do not have.
func (r *reading) readStream(body io.Reader, heard func()) error {
	lines := bufio.NewScanner(body)
	lines.Buffer(make([]byte, 1024), upstream.MaxReplyBytes)
	for lines.Scan() {
		heard()
		field, value, _ := bytes.Cut(payload.Trim(lines.Bytes()), []byte(":"))
		switch value = bytes.TrimSpace(value); {
		case string(field) == "error":
			return reported(value)
		case string(field) != "data" || len(value) == 0:
		case string(value) == "[DONE]":
			return nil
		default:
			if err := r.take(value, true); err != nil {
				return err
			}
		}
	}
	if r.finishReason == "" {
		return cmp.Or(lines.Err(), errors.New("its stream ended before the answer did"))
	}
	return nil
}

func (r *reading) readWhole(response *http.Response) error {
	body, err := upstream.ReadAll(response.Body, response.ContentLength)
	if err != nil {
		return err
	}
	return r.take(payload.Trim(body), false)
}

// errorText finds the message in any server's form of error.
func errorText(body []byte) string {
	value, fields, err := upstream.Parse(body)
	if inner := fields.Get("error"); !payload.Absent(inner) {
		return errorText(inner)
	}
	if text, isText := payload.String(value); isText && err == nil {
		return text
	}
	return cmp.Or(fields.FirstText("message", "detail"), string(bytes.TrimSpace(body)))
}

func reported(value []byte) error { return fmt.Errorf("it reported an error: %s", errorText(value)) }

func (r *reading) take(data []byte, streamed bool) error {
	var c chunk
	if err := json.Unmarshal(data, &c, payload.Lenient); err != nil {
		return fmt.Errorf("its reply is not a chat completion: %s", data)
	}
	if !payload.Absent(c.Error) || c.Object == "error" {
		return reported(data)
	}
	if u := c.Usage; u != nil {
		r.usage = store.TokenUsage{Input: int64(u.Prompt), Output: int64(u.Completion), Reasoning: int64(u.Details.Reasoning)}
	}
	switch {
	case len(c.Choices) == 0 && streamed:
		return nil
	case len(c.Choices) == 0:
		return fmt.Errorf("its reply has no choices: %s", data)
	}
	choice := &c.Choices[0]
	r.finishReason = cmp.Or(choice.FinishReason, r.finishReason)
	if streamed {
		return r.add(&choice.Delta)
	}
	for i := range choice.Message.Calls {
		choice.Message.Calls[i].Index = &i
	}
	return r.add(&choice.Message)
}

func (r *reading) add(p *piece) error {
	text, reasoning := hosted.ContentText(p.Content)+p.Refusal, cmp.Or(p.ReasoningContent, p.Reasoning)
	r.text.WriteString(text)
	r.reasoning.WriteString(reasoning)
	r.size += len(text) + len(reasoning)
	for i := range p.Calls {
		r.addCall(&p.Calls[i])
	}
	switch {
	case r.size > upstream.MaxReplyBytes:
		return fmt.Errorf("its reply is larger than the limit of %d bytes", upstream.MaxReplyBytes)
	case len(r.calls) > maxCalls:
		return fmt.Errorf("its reply has more than the limit of %d tool calls", maxCalls)
	case text == "":
		return nil
	}
	return r.say(text)
}

// addCall cannot trust the index alone: some servers leave it out, or always send 0.
func (r *reading) addCall(p *callPiece) {
	var call *partialCall
	for _, earlier := range slices.Backward(r.calls) {
		if (p.ID == "" || p.ID == earlier.id || earlier.id == "") && (p.Index == nil || *p.Index == earlier.index) {
			call = earlier
			break
		}
	}
	arguments, isText := payload.String(p.Function.Arguments)
	if !isText && !payload.Absent(p.Function.Arguments) {
		arguments = string(p.Function.Arguments)
	}
	if call == nil || call.isFollowedBy(p, arguments) {
		call = &partialCall{index: *cmp.Or(p.Index, new(0))}
		r.calls = append(r.calls, call)
	}
	call.id, call.name, call.arguments = cmp.Or(call.id, p.ID), cmp.Or(call.name, p.Function.Name), append(call.arguments, arguments...)
	r.size += len(arguments) + len(p.ID) + len(p.Function.Name)
}

// isFollowedBy tells calls apart that have no ids: the next has another name, or arguments after whole ones.
func (c *partialCall) isFollowedBy(p *callPiece, arguments string) bool {
	if p.Function.Name == "" || c.name == "" || p.ID != "" && c.id != "" {
		return false
	}
	return p.Function.Name != c.name || arguments != "" && jsontext.Value(c.arguments).IsValid()
}

func (r *reading) reply() *hosted.Reply {
	reply := &hosted.Reply{Text: r.text.String(), Reasoning: r.reasoning.String(), Usage: r.usage, Truncated: r.finishReason == "length"}
	for _, call := range r.calls {
		if call.id == "" || slices.ContainsFunc(reply.Calls, func(other hosted.ToolCall) bool { return other.ID == call.id }) {
			call.id = hosted.NewCallID()
		}
		reply.Calls = append(reply.Calls, hosted.ToolCall{ID: call.id, Name: call.name, Arguments: string(call.arguments)})
	}
	return reply
}
