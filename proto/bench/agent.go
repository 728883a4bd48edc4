package main

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"patchbay/app/payload"
)

// chunksPerStream is how many events the streaming agent sends for each run.
const chunksPerStream = 50

// startAgents serves instant agents: /echo, /stream, which first sends some text, and an echo of each standard protocol.
// It also serves two models, of which the paced one takes replyTime.
func startAgents(ctx context.Context, replyTime time.Duration) (url string, stop func() error, err error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return "", nil, err
	}
	agents := http.NewServeMux()
	agents.HandleFunc("/", answer)
	agents.HandleFunc("POST /mcp_server", answerRPC)
	agents.HandleFunc("POST /a2a", answerRPC)
	agents.HandleFunc("GET /a2a/.well-known/agent-card.json", serveCard)
	agents.HandleFunc("POST /instant/chat/completions", complete)
	agents.HandleFunc("POST /paced/chat/completions", pacedModel(replyTime))
	server := &http.Server{Handler: agents, ReadHeaderTimeout: time.Minute}
	go func() { _ = server.Serve(listener) }() // a failure shows as failed runs
	return "http://" + listener.Addr().String(), server.Close, nil
}

func answer(w http.ResponseWriter, r *http.Request) {
	var call struct {
		Input jsontext.Value `json:"input"`
	}
	if err := json.UnmarshalRead(r.Body, &call); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	// The status lets the load check this answer just as it checks a run.
	reply := fmt.Appendf(nil, `{"status":"success","output":%s}`, []byte(call.Input))
	if r.URL.Path == "/stream" {
		w.Header().Set("Content-Type", "application/x-ndjson")
		for i := range chunksPerStream {
			_, _ = w.Write(append(payload.Text("token "+strconv.Itoa(i)), '\n'))
		}
	} else {
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("Content-Length", strconv.Itoa(len(reply)))
	}
	_, _ = w.Write(reply)
}
