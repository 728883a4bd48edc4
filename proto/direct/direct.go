// Package direct is the direct_http connection mode: one POST to the agent's URL.
package direct

import (
	"bytes"
	"context"
	"errors"
	"net/http"
	"regexp"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/jonboulle/clockwork"

	"patchbay/app/agent"
	"patchbay/app/egress"
	"patchbay/app/payload"
	"patchbay/app/run"
	"patchbay/proto/outbound"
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
		"User-Agent":             {"OpenLinker/1.0"},
		"X-OpenLinker-Run-Id":    {attempt.RunID.String()},
		"X-OpenLinker-Timestamp": {strconv.FormatInt(now.Unix(), 10)},
	}
	if target.Secrets.AuthHeader != "" {
		request.Header["X-OpenLinker-Token"] = []string{target.Secrets.AuthHeader}
	}
	if target.Secrets.SigningSecret != "" {
		outbound.Sign(request.Header, target.Secrets.SigningSecret, now, body)
	}

	response, err := c.Client.Do(request, target.EndpointTrusted)
	if err != nil {
		return nil, failureOf(err, target)
	}
	defer response.Body.Close()
	output, err := readReply(response, func(eventType string, content jsontext.Value) error {
		if eventType != run.EventMessage && eventType != run.EventArtifact && eventType != run.EventStatus {
			return nil // OpenLinker drops the rest, and agents send them unawares
		}
		return emit(eventType, content)
	})
	if err != nil {
		return nil, failureOf(err, target)
	}
	return output, nil
}

// failureOf says which hop failed.
func failureOf(err error, target *agent.Target) *run.Failure {
	if failure, ok := errors.AsType[*run.Failure](err); ok {
		failure.Message = redact(payload.Clip(failure.Message, 10_000), target)
		return failure
	}
	if refusal, ok := errors.AsType[*egress.Refusal](err); ok {
		failure := run.Outage(run.CodeNotAllowed, "the agent was not called: %v", refusal)
		failure.Retryable = false
		return failure
	}
	if _, ok := errors.AsType[*outbound.NotSent](err); ok {
		return run.Outage(run.CodeUnreachable, "could not connect to the agent, so it was not called: %s", outbound.Explain(err))
	}
	return run.Outage(run.CodeResultUnknown, "the connection broke, so the agent may or may not have done the work: %s", outbound.Explain(err))
}

// secretWords are the stretches of a secret that no kind of escaping changes.
var secretWords = regexp.MustCompile(`[A-Za-z0-9]{6,}`)

// redact hides the agent's secret and its URL's query, which an error page may quote to the caller.
func redact(message string, target *agent.Target) string {
	_, query, _ := strings.Cut(target.EndpointURL, "?")
	for _, secret := range []string{target.Secrets.AuthHeader, query} {
		if secret == "" {
			continue
		}
		for _, word := range append([]string{secret}, secretWords.FindAllString(secret, -1)...) {
			message = strings.ReplaceAll(message, word, "[…]")
		}
	}
	return message
}
