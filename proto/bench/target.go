package main

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"maps"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/google/uuid"

	"patchbay/app/access"
	"patchbay/app/egress"
	"patchbay/proto/client"
	"patchbay/proto/rest"
)

// target is a server made ready for load: it has the agents, and a User Token to call them with.
type target struct {
	api client.Client
	// owner may add agents and tokens.
	owner     client.Client
	transport *http.Transport
	agentsURL string
	// These hold the id and the slug of each agent, by a name of ours.
	agents, slugs map[string]string
}

func newTransport() *http.Transport {
	return &http.Transport{MaxIdleConnsPerHost: 2000, DisableCompression: true, ResponseHeaderTimeout: time.Minute}
}

func requireLoopback(address string) error {
	if !egress.IsLoopback(address) {
		return fmt.Errorf("%s is not on loopback; the load goes only to this machine", address)
	}
	return nil
}

func prepare(ctx context.Context, owner client.Client, agentsURL string) (*target, error) {
	if err := requireLoopback(owner.URL); err != nil {
		return nil, err
	}
	t := &target{owner: owner, transport: newTransport(), agentsURL: agentsURL, agents: map[string]string{}, slugs: map[string]string{}}
	for _, path := range []string{"/echo", "/stream"} {
		if err := t.addAgent(ctx, path, map[string]any{"endpoint_url": agentsURL + path}); err != nil {
			return nil, err
		}
	}
	var token struct {
		Secret string `json:"plaintext_token"`
	}
	spec := map[string]any{"name": "bench", "scopes": []string{access.AgentsRun, access.RunsRead}, "expires_at": time.Now().Add(3 * time.Hour).UTC()}
	if err := owner.Call(ctx, http.MethodPost, "/user-tokens", spec, &token); err != nil {
		return nil, fmt.Errorf("making a token on %s: %w", owner.URL, err)
	}
	t.api = client.Client{URL: strings.TrimRight(owner.URL, "/"), Token: token.Secret}
	return t, nil
}

// addAgent adds an agent that has these fields besides the usual, and keeps its id under a name.
func (t *target) addAgent(ctx context.Context, name string, fields map[string]any) error {
	var added struct {
		ID string `json:"id"`
	}
	t.slugs[name] = "bench-" + uuid.NewString()[:8]
	spec := map[string]any{"slug": t.slugs[name], "name": "Bench", "tags": []string{"bench"}, "visibility": "private"}
	maps.Copy(spec, fields)
	if err := t.owner.Call(ctx, http.MethodPost, "/creator/agents", spec, &added); err != nil {
		return fmt.Errorf("adding an agent to %s: %w", t.owner.URL, err)
	}
	t.agents[name] = added.ID
	return nil
}

// runAnswer is what the load reads of a run.
type runAnswer struct {
	ID     string `json:"run_id"`
	Status string `json:"status"`
	Output struct {
		Text string `json:"text"`
	} `json:"output"`
}

func (a *runAnswer) expect(text string) error {
	if a.Status != "success" || a.Output.Text != text {
		return fmt.Errorf("run %s is %q with the output %.40q; expected success with %.40q", a.ID, a.Status, a.Output.Text, text)
	}
	return nil
}

// textOf returns the text that makes the nth input size bytes long.
func textOf(n int64, size int) string {
	const filler = "The quick brown fox jumps over the lazy dog. "
	length := size - len(`{"text":""}`)
	return (strconv.FormatInt(n, 10) + " " + strings.Repeat(filler, length/len(filler)+1))[:length]
}

// waitFlag ends a URL whose request is to wait for its run. Servers ignore it.
const waitFlag = "?wait"

// open is leaner than the product's own client, as it shares the cores with the server.
func (t *target) open(ctx context.Context, method, url string, body []byte) (io.ReadCloser, error) {
	request, err := http.NewRequestWithContext(ctx, method, url, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Authorization", "Bearer "+t.api.Token)
	if body != nil {
		request.Header.Set("Content-Type", "application/json")
		if strings.Contains(url, "/a2a/") {
			request.Header.Set("A2A-Version", "1.0")
		} else {
			request.Header.Set("Idempotency-Key", uuid.NewString()) // random, as the SDKs make them
		}
		if strings.HasSuffix(url, waitFlag) {
			request.Header.Set("Prefer", "wait=30")
		}
	}
	response, err := t.transport.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode >= 300 {
		defer response.Body.Close()
		refusal, _ := io.ReadAll(response.Body)
		return nil, fmt.Errorf("%s %s: %s: %.300s", method, url, response.Status, refusal)
	}
	return response.Body, nil
}

func (t *target) send(ctx context.Context, method, url string, body []byte, answer any) error {
	reply, err := t.open(ctx, method, url, body)
	if err != nil {
		return err
	}
	defer reply.Close()
	return json.UnmarshalRead(reply, answer)
}

func (t *target) get(ctx context.Context, path string, answer any) error {
	return t.send(ctx, http.MethodGet, t.api.URL+rest.Prefix+path, nil, answer)
}

func (t *target) post(ctx context.Context, url, agent, text string) (*runAnswer, error) {
	var answer runAnswer
	body := []byte(`{"agent_id":"` + t.agents[agent] + `","input":{"text":"` + text + `"}}`)
	return &answer, t.send(ctx, http.MethodPost, url, body, &answer)
}

// echo posts the nth input to url, and checks that it comes back.
func (t *target) echo(ctx context.Context, url, agent string, n int64, size int) (id string, err error) {
	text := textOf(n, size)
	answer, err := t.post(ctx, url, agent, text)
	if err != nil {
		return "", err
	}
	return answer.ID, answer.expect(text)
}

func (t *target) run(ctx context.Context, n int64, size int) (id string, err error) {
	return t.echo(ctx, t.api.URL+rest.Prefix+"/run", "/echo", n, size)
}
