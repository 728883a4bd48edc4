package main

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/google/uuid"
	"github.com/tmaxmax/go-sse"
	"golang.org/x/sync/errgroup"

	"patchbay/app/hosted"
	"patchbay/app/payload"
	"patchbay/proto/rest"
)

// hostedScenarios need a server with hostedConfig, as only a config file can name a model.
var hostedScenarios = []scenario{
	{name: "hosted run", callers: usualCallers, prepare: hostedRuns(smallInput), ownFeature: true, goal: "target: at least 1,000/s"},
	{name: "hosted run, 256 KB", callers: 8, prepare: hostedRuns(largeInput), ownFeature: true},
}

const (
	firstTokenRow = "hosted first token"
	streamsRow    = "hosted streams"
)

func hostedConfig(agentsURL string) string {
	return fmt.Sprintf(`
models.instant = { url = "%[1]s/instant", model = "bench" }
models.paced = { url = "%[1]s/paced", model = "bench" }
mcp_servers.bench.url = "%[1]s/mcp_server"
`, agentsURL)
}

func (t *target) addHosted(ctx context.Context, name, model string, tools ...string) error {
	settings := hosted.Settings{Model: model, Instruction: "Repeat what you are told.", Tools: tools}
	return t.addAgent(ctx, name, map[string]any{"connection_mode": hosted.Mode, "mode_settings": settings})
}

// hostedRuns each call the model, an MCP tool, and the model again.
func hostedRuns(size int) func(context.Context, *target) (request, error) {
	return func(ctx context.Context, t *target) (request, error) {
		return func(ctx context.Context, n int64) error {
			text := textOf(n, size)
			answer, err := t.post(ctx, t.api.URL+rest.Prefix+"/run", hosted.Mode, text)
			if err != nil {
				return err
			}
			return answer.expect(`{"output":` + string(payload.Text(gist(text))) + `}`)
		}, t.addHosted(ctx, hosted.Mode, "instant", "bench/echo")
	}
}

// measureHosted gives each row a fresh server, so that its peak memory is its own.
func (b *benchmark) measureHosted(ctx context.Context, scratch string) error {
	config := filepath.Join(scratch, "hosted.toml")
	if err := os.WriteFile(config, []byte(hostedConfig(b.agentsURL)), 0o600); err != nil {
		return err
	}
	return b.hostedRows(ctx, func(use func(*target, func() string) error) error {
		args := []string{"--config", config, "--data", filepath.Join(scratch, uuid.NewString())}
		return b.withServer(ctx, scratch, args, func(p *process, t *target) error { return use(t, p.peakMemory) })
	})
}

func (b *benchmark) hostedRows(ctx context.Context, onServer func(use func(t *target, peakMemory func() string) error) error) (err error) {
	row := func(name string, use func(*target, func() string) error) {
		if err == nil && b.selected.MatchString(name) {
			err = onServer(use)
		}
	}
	for _, s := range hostedScenarios {
		row(s.name, func(t *target, peakMemory func() string) error { return b.measureRow(ctx, s, t, peakMemory) })
	}
	row(firstTokenRow, func(t *target, _ func() string) error { return b.measureFirstToken(ctx, t) })
	row(streamsRow, func(t *target, peakMemory func() string) error {
		if err := holdStreams(ctx, t); err != nil {
			return fmt.Errorf("%s: %w", streamsRow, err)
		}
		b.fact(streamsRow, fmt.Sprintf("%s at the peak, with %d open of %d tokens each; target: at most 100 MiB", peakMemory(), openStreams, tokensPerStream))
		return nil
	})
	return err
}

func (t *target) aguiURL(agent string) string {
	return t.api.URL + rest.Prefix + "/ag-ui/agents/" + t.slugs[agent]
}

// converse says text to an AG-UI agent or a model, checks the whole answer, and returns how long its first token took.
func (t *target) converse(ctx context.Context, url, text, expected string) (firstToken time.Duration, err error) {
	body := fmt.Appendf(nil, `{"threadId":%q,"runId":%q,"messages":[{"id":"1","role":"user","content":%q}]}`, uuid.NewString(), uuid.NewString(), text)
	sent := time.Now()
	stream, err := t.open(ctx, http.MethodPost, url, body)
	if err != nil {
		return 0, err
	}
	defer stream.Close()
	var answer strings.Builder
	var last string
	for frame, err := range sse.Read(stream, nil) {
		if err != nil {
			return 0, err
		}
		if last = frame.Data; last == "[DONE]" {
			continue
		}
		var event struct {
			Type    string `json:"type"`
			Delta   string `json:"delta"`
			Choices [1]struct {
				Delta struct {
					Content string `json:"content"`
				} `json:"delta"`
			} `json:"choices"`
		}
		if err := json.Unmarshal([]byte(last), &event); err != nil {
			return 0, err
		}
		piece := event.Choices[0].Delta.Content
		if event.Type == "TEXT_MESSAGE_CONTENT" {
			piece = event.Delta
		}
		if piece != "" && answer.Len() == 0 {
			firstToken = time.Since(sent)
		}
		answer.WriteString(piece)
	}
	if answer.String() != expected || last != "[DONE]" && !strings.Contains(last, `"RUN_FINISHED"`) {
		return 0, fmt.Errorf("%s streamed %.40q, and ended with %.300s; expected %.40q", url, &answer, last, expected)
	}
	return firstToken, nil
}

// measureFirstToken takes turns between the server and the model alone, so that both meet the same noise.
func (b *benchmark) measureFirstToken(ctx context.Context, t *target) error {
	if err := t.addHosted(ctx, firstTokenRow, "instant"); err != nil {
		return err
	}
	var took [2][]time.Duration
	_, err := load{callers: 1, duration: b.duration}.measure(ctx, func(ctx context.Context, n int64) error {
		text := gist(textOf(n, smallInput))
		for i, url := range []string{t.aguiURL(firstTokenRow), t.agentsURL + "/instant/chat/completions"} {
			firstToken, err := t.converse(ctx, url, text, text)
			if err != nil {
				return err
			}
			took[i] = append(took[i], firstToken)
		}
		return nil
	})
	if err != nil {
		return fmt.Errorf("%s: %w", firstTokenRow, err)
	}
	through, alone := median(took[0]), median(took[1])
	b.fact(firstTokenRow, fmt.Sprintf("adds %s to the model's %s; target: under 5 ms", rounded(through-alone), rounded(alone)))
	return nil
}

func holdStreams(ctx context.Context, t *target) error {
	if err := t.addHosted(ctx, streamsRow, "paced"); err != nil {
		return err
	}
	// The model waits for every stream, so the first failure must end the others.
	callers, ctx := errgroup.WithContext(ctx)
	for n := range int64(openStreams) {
		callers.Go(func() error {
			_, err := t.converse(ctx, t.aguiURL(streamsRow), textOf(n, smallInput), strings.Repeat(oneToken, tokensPerStream))
			return err
		})
	}
	return callers.Wait()
}
