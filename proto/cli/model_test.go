package cli_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"patchbay/app/payload"
)

// reply is what a scripted model does. With a tool, it calls that after its text.
type reply struct {
	text, tool, arguments string
	fails, hangs, cutOff  bool
}

// startModel returns the URL of a model whose script is given the messages of each prompt.
func startModel(t *testing.T, script func(messages []gjson.Result) reply) string {
	model := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		prompt, _ := io.ReadAll(r.Body)
		if r.Method != http.MethodPost {
			return
		}
		does := script(gjson.GetBytes(prompt, "messages").Array())
		if does.fails {
			http.Error(w, `{"error":{"message":"out of order"}}`, http.StatusBadRequest)
			return
		}
		w.Header().Set("Content-Type", "text/event-stream")
		send := func(choice map[string]any) {
			fmt.Fprintf(w, "data: {\"choices\":[%s]}\n\n", []byte(payload.Encode(choice)))
			_ = http.NewResponseController(w).Flush()
		}
		send(map[string]any{"delta": map[string]any{"content": does.text}})
		switch {
		case does.hangs:
			<-r.Context().Done()
		case does.cutOff:
			send(map[string]any{"finish_reason": "length"})
		case does.tool != "":
			call := map[string]any{"id": "call", "function": map[string]string{"name": does.tool, "arguments": does.arguments}}
			send(map[string]any{"delta": map[string]any{"tool_calls": []any{call}}})
		}
		_, _ = io.WriteString(w, "data: [DONE]\n\n")
	}))
	t.Cleanup(model.Close)
	return model.URL + "/v1"
}

func lastOf(messages []gjson.Result) (role, text string) {
	last := messages[len(messages)-1]
	return last.Get("role").String(), last.Get("content").String()
}

// obey does as the user's message says, with Go's escapes, and reports what a tool returned.
func obey(messages []gjson.Result) reply {
	role, text := lastOf(messages)
	if role == "tool" {
		return reply{text: "got " + text}
	}
	if unescaped, err := strconv.Unquote(`"` + text + `"`); err == nil {
		text = unescaped
	}
	switch verb, rest, _ := strings.Cut(text, " "); verb {
	case "call":
		tool, text, _ := strings.Cut(rest, " ")
		return reply{text: "calling", tool: tool, arguments: string(payload.Text(text))}
	case "recall":
		var said []string
		for _, m := range messages {
			said = append(said, m.Get("content").String())
		}
		return reply{text: strings.Join(said, "|")}
	default:
		return reply{text: rest, fails: verb == "fail", hangs: verb == "hang", cutOff: verb == "ramble"}
	}
}
