package hosted

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"fmt"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"patchbay/app/deployment"
	"patchbay/app/payload"
	"patchbay/app/run"
)

func (x *execution) systemPrompt(f *frame) string {
	speaker := x.speaker(f)
	var prompt strings.Builder
	prompt.WriteString(speaker.Instruction)
	if targets := x.transferTargets(f); targets != nil {
		fmt.Fprintf(&prompt, "\n\nYou are %s. If one of these agents fits the request better, call %s with its name:", speaker.Name, deployment.TransferTool)
		for _, target := range targets {
			fmt.Fprintf(&prompt, "\n- %s: %s", target.Name, target.Description)
		}
	}
	if speaker.Skills != nil {
		describeSkills(&prompt, speaker.Skills)
	}
	if speaker.Mode == deployment.Task {
		fmt.Fprintf(&prompt, "\n\nWhen the task is done, call %s with the result.", deployment.FinishTool)
	} else if speaker.Schema != nil {
		fmt.Fprintf(&prompt, "\n\nYour final answer must be only a JSON object that fits this JSON Schema:\n%s", speaker.Schema)
	}
	return prompt.String()
}

// NewCallID returns an id for a tool call, in the one form that every model's template takes.
func NewCallID() string { return rand.Text()[:9] }

// ClientInput is what an AG-UI client sent. It holds the conversation itself.
type ClientInput struct {
	Messages []struct {
		Role      string         `json:"role"`
		Subagent  string         `json:"subagentRunId"`
		Content   jsontext.Value `json:"content"`
		Error     string         `json:"error"`
		CallID    string         `json:"toolCallId"`
		ToolCalls []struct {
			ID       string   `json:"id"`
			Function ToolCall `json:"function"`
		} `json:"toolCalls"`
	} `json:"messages"`
	Tools   []ToolSpec     `json:"tools"`
	Context jsontext.Value `json:"context"`
	State   jsontext.Value `json:"state"`
	Props   jsontext.Value `json:"forwardedProps"`
}

// ContentText returns the text of an AG-UI message's content: a string, or a list of parts.
func ContentText(content jsontext.Value) string {
	text, _ := payload.String(content)
	for part := range payload.Elements(content) {
		text = joinText(text, payload.Open(part).FirstText("text"), "\n")
	}
	return text
}

func joinText(first, second, between string) string {
	if first == "" || second == "" {
		return first + second
	}
	return first + between + second
}

// textOfPayload puts a run's input or output to a model: its text, then whatever else it has, as JSON.
func textOfPayload(value jsontext.Value) string {
	members := payload.Open(value).Without(run.SharedIDs()...)
	names := []string{"text", "message", "prompt", "query"}
	text := members.FirstText(names...)
	members = slices.DeleteFunc(members, func(m payload.Member) bool {
		same, isText := payload.String(m.Value)
		return isText && same == text && slices.Contains(names, m.Name)
	})
	if len(members) == 0 && text != "" {
		return text
	}
	return joinText(text, string(payload.Encode(members)), "\n\n")
}

// opening returns the history and the request. Roles alternate, as many templates insist.
func (x *execution) opening() (messages []Message) {
	add := func(m Message, between string) {
		if last := len(messages) - 1; last >= 0 && messages[last].Role == m.Role && m.Role != RoleTool && messages[last].Calls == nil {
			messages[last].Text, messages[last].Calls = joinText(messages[last].Text, m.Text, between), m.Calls
		} else if m.Text != "" || m.Calls != nil || m.Role == RoleTool {
			messages = append(messages, m)
		}
	}
	if x.client.Messages != nil {
		for _, m := range x.client.history() {
			add(m, "\n\n")
		}
	} else {
		for _, m := range cmp.Or(x.attempt.Conversation, &run.Conversation{}).History {
			switch text, _ := run.DeltaText(payload.Open(m.Payload)); {
			case m.Role == RoleUser:
				add(Message{Role: RoleUser, Text: textOfPayload(m.Payload)}, "\n\n")
			case m.EventSequence == 0 && payload.Open(m.Payload).Get("data") != nil:
				add(Message{Role: RoleAssistant, Text: string(payload.Open(m.Payload).Get("data"))}, "")
			default:
				add(Message{Role: RoleAssistant, Text: text}, "")
			}
		}
		add(Message{Role: RoleUser, Text: textOfPayload(x.attempt.Input)}, "\n\n")
	}
	messages = latest(messages, x.plan.MaxHistory)
	for i, m := range slices.Backward(messages) {
		if m.Role == RoleUser {
			messages[i].Text = joinText(m.Text, x.client.background(), "\n\n")
			break
		}
	}
	return messages
}

// latest keeps the last request, and at most so many messages before it, starting with one of the user's.
func latest(messages []Message, most int) []Message {
	start, request := 0, -1
	for i, m := range slices.Backward(messages) {
		if m.Role != RoleUser {
			continue
		}
		if request = max(request, i); request-i <= most {
			start = i
		}
	}
	return messages[start:]
}

// history leaves out reasoning and sub-agents, and gives each call exactly one result. What a client
// calls a system message has no more authority than its user.
func (in *ClientInput) history() (messages []Message) {
	results := map[string]string{}
	for _, m := range in.Messages {
		if m.Role == RoleTool {
			results[m.CallID] = joinText(ContentText(m.Content), m.Error, "\nError: ")
		}
	}
	for _, m := range in.Messages {
		switch {
		case m.Subagent != "":
		case m.Role == RoleUser, m.Role == RoleSystem, m.Role == "developer":
			messages = append(messages, Message{Role: RoleUser, Text: ContentText(m.Content)})
		case m.Role == RoleAssistant:
			said := len(messages)
			messages = append(messages, Message{Role: RoleAssistant, Text: ContentText(m.Content)})
			for _, made := range m.ToolCalls {
				c := ToolCall{ID: NewCallID(), Name: functionName(made.Function.Name), Arguments: cmp.Or(string(firstObject([]byte(made.Function.Arguments))), "{}")}
				messages[said].Calls = append(messages[said].Calls, c)
				messages = append(messages, Message{Role: RoleTool, CallID: c.ID, Text: cmp.Or(results[made.ID], "The call gave no result.")})
			}
		}
	}
	return messages
}

func (in *ClientInput) background() string {
	members := slices.DeleteFunc(payload.Object{{Name: "context", Value: in.Context}, {Name: "state", Value: in.State}, {Name: "properties", Value: in.Props}},
		func(m payload.Member) bool { return payload.Absent(m.Value) || len(bytes.Trim(m.Value, "{}[] ")) == 0 })
	if len(members) == 0 {
		return ""
	}
	return "Context from the user's application: " + string(payload.Encode(members))
}
