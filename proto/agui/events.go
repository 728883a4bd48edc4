package agui

import (
	"github.com/go-json-experiment/json/jsontext"

	"patchbay/store"
)

// event has the members of every type of event. The stock client refuses a null, so what is not set is left out.
type event struct {
	Type      string `json:"type"`
	Timestamp int64  `json:"timestamp,omitzero"`
	Subagent  string `json:"subagentRunId,omitzero"`

	ThreadID        string `json:"threadId,omitzero"`
	RunID           string `json:"runId,omitzero"`
	ParentRunID     string `json:"parentRunId,omitzero"`
	ProtocolVersion string `json:"protocolVersion,omitzero"`

	MessageID       string  `json:"messageId,omitzero"`
	Role            string  `json:"role,omitzero"`
	Delta           string  `json:"delta,omitzero"`
	Content         *string `json:"content,omitzero"`
	CallID          string  `json:"toolCallId,omitzero"`
	CallName        string  `json:"toolCallName,omitzero"`
	ParentMessageID string  `json:"parentMessageId,omitzero"`

	Name           string `json:"name,omitzero"`
	Description    string `json:"description,omitzero"`
	ParentSubagent string `json:"parentSubagentRunId,omitzero"`
	ParentCallID   string `json:"parentToolCallId,omitzero"`

	Message  string         `json:"message,omitzero"`
	Code     string         `json:"code,omitzero"`
	Outcome  *outcome       `json:"outcome,omitzero"`
	Usage    []*usage       `json:"usage,omitempty"`
	Result   map[string]any `json:"result,omitzero"`
	Metadata map[string]any `json:"metadata,omitzero"`
	Value    jsontext.Value `json:"value,omitzero"`
	Messages jsontext.Value `json:"messages,omitzero"`
}

type outcome struct {
	Type         string      `json:"type"`
	PendingCalls []string    `json:"pendingToolCallIds,omitempty"`
	Interrupts   []interrupt `json:"interrupts,omitempty"`
}

type interrupt struct {
	ID             store.ID       `json:"id"`
	Reason         string         `json:"reason"`
	Message        string         `json:"message,omitzero"`
	CallID         store.ID       `json:"toolCallId,omitzero"`
	Subagent       string         `json:"subagentRunId,omitzero"`
	ResponseSchema jsontext.Value `json:"responseSchema,omitzero"`
	ExpiresAt      store.Time     `json:"expiresAt,omitzero"`
}

const consentSchema = `{"type":"object","properties":{"approved":{"type":"boolean"},"reason":{"type":"string"}},"required":["approved"]}`

type usage struct {
	Provider  string `json:"provider,omitzero"`
	Model     string `json:"model"`
	Input     int64  `json:"inputTokens"`
	Output    int64  `json:"outputTokens"`
	Total     int64  `json:"totalTokens"`
	Reasoning int64  `json:"reasoningTokens,omitzero"`
}
