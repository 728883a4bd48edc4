// Package direct is the direct_http connection mode: one POST to the agent's URL.
package direct

import (
	"bytes"
	"context"
	"net/http"
	"strconv"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/jonboulle/clockwork"

	"patchbay/app/agent"
	"patchbay/app/run"
	"patchbay/proto/outbound"
	"patchbay/proto/upstream"
)

// Mode is the name of this connection mode.
const Mode = agent.DefaultMode

// Connector implements run.Connector.
type Connector struct {
	agent.NoSettings
	Client *outbound.Client
	Clock  clockwork.Clock
}

// NeedsEndpoint implements agent.Mode.
func (*Connector) NeedsEndpoint() bool { return true }

// Call implements run.Connector.
func (c *Connector) Call(ctx context.Context, attempt *run.Attempt, emit run.Emit) (jsontext.Value, error) {
	target := attempt.Target
	body := attempt.Body()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, target.EndpointURL, bytes.NewReader(body))
	if err != nil {
		return nil, run.Fail(run.CodeUnreachable, "the agent's endpoint_url is not a usable URL")
	}
	now := c.Clock.Now()
	// Written straight into the map, these keep the spelling that agents were written against.
	request.Header = http.Header{
		"Content-Type":           {"application/json"},
		"Accept":                 {"application/json, text/event-stream, application/x-ndjson, text/plain"},
		"User-Agent":             {outbound.UserAgent},
		"X-OpenLinker-Run-Id":    {attempt.RunID.String()},
		"X-OpenLinker-Timestamp": {strconv.FormatInt(now.Unix(), 10)},
	}
	if target.Secrets.AuthHeader != "" {
		request.Header[upstream.TokenHeader] = []string{target.Secrets.AuthHeader}
	}
	if target.Secrets.SigningSecret != "" {
		outbound.Sign(request.Header, target.Secrets.SigningSecret, now, body)
	}

	response, err := c.Client.Do(request, target.EndpointTrusted)
	if err != nil {
		return nil, upstream.Explain(err, target)
	}
	defer response.Body.Close()
	output, err := readReply(response, func(eventType string, content jsontext.Value) error {
		if eventType != run.EventMessage && eventType != run.EventArtifact && eventType != run.EventStatus {
			return nil // OpenLinker drops the rest, and agents send them unawares
		}
		return emit(eventType, content)
	})
	if err != nil {
		return nil, upstream.Explain(err, target)
	}
	return output, nil
}
