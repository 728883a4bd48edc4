package main

import (
	"fmt"
	"io"
	"net/http"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/go-json-experiment/json"

	"patchbay/app/hosted"
	"patchbay/app/payload"
)

const (
	openStreams     = 200
	tokensPerStream = 500
	oneToken        = "token "
)

// gist stands for a text of any size in a tool call, so that the answer proves that the model saw all of it.
func gist(text string) string { return payload.Clip(text, 100) + strconv.Itoa(len(text)) }

func sendDelta(w http.ResponseWriter, member string, value any) {
	w.Header().Set("Content-Type", "text/event-stream")
	fmt.Fprintf(w, "data: {\"choices\":[{\"delta\":{%q:%s}}]}\n\n", member, []byte(payload.Encode(value)))
}

func endReply(w http.ResponseWriter) {
	_, _ = io.WriteString(w, `data: {"choices":[{"delta":{},"finish_reason":"stop"}],"usage":{"prompt_tokens":1,"completion_tokens":1}}`+"\n\ndata: [DONE]\n\n")
}

// complete plays an instant model. It repeats the last message, but first passes a user's through the tool, if it has one.
func complete(w http.ResponseWriter, r *http.Request) {
	var prompt struct {
		Messages []struct {
			Role    string `json:"role"`
			Content string `json:"content"`
		} `json:"messages"`
		Tools []struct{} `json:"tools"`
	}
	if err := json.UnmarshalRead(r.Body, &prompt); err != nil || len(prompt.Messages) == 0 {
		http.Error(w, "that is not a prompt", http.StatusBadRequest)
		return
	}
	if last := prompt.Messages[len(prompt.Messages)-1]; last.Role == hosted.RoleUser && len(prompt.Tools) > 0 {
		function := map[string]string{"name": "echo", "arguments": string(payload.Text(gist(last.Content)))}
		sendDelta(w, "tool_calls", []map[string]any{{"id": "call", "function": function}})
	} else {
		sendDelta(w, "content", last.Content)
	}
	endReply(w)
}

// pacedModel plays a model that takes so long over each reply. It starts none until it has openStreams, so they all overlap.
func pacedModel(replyTime time.Duration) http.HandlerFunc {
	var arrived atomic.Int64
	allArrived := make(chan struct{})
	return func(w http.ResponseWriter, r *http.Request) {
		if _, _ = io.Copy(io.Discard, r.Body); arrived.Add(1) == openStreams {
			close(allArrived)
		}
		select {
		case <-allArrived:
		case <-r.Context().Done():
			return
		}
		began := time.Now()
		for i := range time.Duration(tokensPerStream) {
			time.Sleep(time.Until(began.Add(replyTime * i / tokensPerStream)))
			sendDelta(w, "content", oneToken)
			_ = http.NewResponseController(w).Flush()
		}
		endReply(w)
	}
}
