// Package llm calls models over Chat Completions. It is our own because the libraries take a
// stream that is cut short, or that reports an error, for a success, and stop at what local servers send.
package llm

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"patchbay/app/agent"
	"patchbay/app/hosted"
	"patchbay/app/payload"
	"patchbay/app/run"
	"patchbay/proto/outbound"
	"patchbay/proto/upstream"
	"patchbay/store"
)

// Client implements hosted.Models.
type Client struct {
	HTTP *outbound.Client

	formats sync.Map // by URL and model, the way of asking for JSON that worked
}

var formats = []string{hosted.FormatSchema, hosted.FormatObject, hosted.FormatPrompt}

// pauses come before each repeat of a call that gave nothing, for a reason that may pass.
var pauses = []time.Duration{250 * time.Millisecond, time.Second}

const maxRetryAfter = 20 * time.Second

// unanswered is a request that got not even a status, as when a server closes an idle connection just as it is used.
type unanswered struct{ error }

func (u unanswered) Unwrap() error { return u.error }

// refusal is an answer whose status is not a success.
type refusal struct {
	status     int
	message    string
	retryAfter time.Duration
}

func (r *refusal) Error() string { return "it answered " + strconv.Itoa(r.status) + ": " + r.message }

func refusalOf(response *http.Response) *refusal {
	body, _ := io.ReadAll(io.LimitReader(response.Body, 64<<10)) // the status stands, even if the body breaks off
	seconds, _ := strconv.Atoi(response.Header.Get("Retry-After"))
	return &refusal{response.StatusCode, cmp.Or(errorText(body), http.StatusText(response.StatusCode)), time.Duration(seconds) * time.Second}
}

func (r *refusal) mayPass() bool {
	return r.status == http.StatusTooManyRequests || r.status == http.StatusRequestTimeout || r.status >= 500
}

// Complete implements hosted.Models.
func (c *Client) Complete(ctx context.Context, model *hosted.Model, prompt *hosted.Prompt, say func(string) error) (*hosted.Reply, error) {
	key, format := [2]string{model.URL, prompt.ModelID}, hosted.FormatPrompt
	if prompt.Schema != nil {
		known, _ := c.formats.Load(key)
		worked, _ := known.(string)
		format = formats[max(slices.Index(formats, worked), slices.Index(formats, model.Format))]
	}
	for repeats := 0; ; {
		reply, err := c.call(ctx, model, requestOf(model, prompt, format), say)
		refused, _ := errors.AsType[*refusal](err)
		switch _, gaveNothing := errors.AsType[unanswered](err); {
		case err == nil:
			if prompt.Schema != nil {
				c.formats.Store(key, format)
			}
			return reply, nil
		case refused != nil && format != hosted.FormatPrompt && (refused.status == http.StatusBadRequest || refused.status == http.StatusUnprocessableEntity):
			format = formats[slices.Index(formats, format)+1]
		case repeats < len(pauses) && (gaveNothing || refused != nil && refused.mayPass() && refused.retryAfter <= maxRetryAfter):
			select {
			case <-time.After(max(pauses[repeats], cmp.Or(refused, &refusal{}).retryAfter)):
				repeats++
			case <-ctx.Done():
				return nil, ctx.Err()
			}
		default:
			return nil, explain(err, model)
		}
	}
}

var errSilent = errors.New("it was silent for longer than its timeout_seconds")

func (c *Client) call(ctx context.Context, model *hosted.Model, body *request, say func(string) error) (reply *hosted.Reply, err error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	silence := time.AfterFunc(model.Patience, func() { cancel(errSilent) })
	defer silence.Stop()
	defer func() {
		if err != nil && ctx.Err() != nil {
			err = context.Cause(ctx)
		}
	}()

	response, err := c.send(ctx, model, http.MethodPost, "/chat/completions", payload.Encode(body))
	if err != nil {
		return nil, unanswered{err}
	}
	defer response.Body.Close()
	if response.StatusCode >= 300 {
		return nil, refusalOf(response)
	}
	r := &reading{say: say}
	if upstream.IsEventStream(response) {
		if err = r.readStream(response.Body, func() { silence.Reset(model.Patience) }); err == nil {
			upstream.Drain(response)
		}
	} else {
		err = r.readWhole(response)
	}
	return r.reply(), err
}

func (c *Client) send(ctx context.Context, model *hosted.Model, method, path string, body []byte) (*http.Response, error) {
	base, query, hasQuery := strings.Cut(model.URL, "?")
	address := strings.TrimSuffix(strings.TrimRight(base, "/"), "/chat/completions") + path
	if hasQuery {
		address += "?" + query
	}
	request, err := http.NewRequestWithContext(ctx, method, address, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	if model.APIKey != "" {
		request.Header.Set("Authorization", "Bearer "+model.APIKey)
	}
	return c.HTTP.Do(request, true) // only the config file names a model
}

// Ping implements hosted.Models. Not every server lists its models, so only a refusal of the key counts.
func (c *Client) Ping(ctx context.Context, model *hosted.Model) error {
	response, err := c.send(ctx, model, http.MethodGet, "/models", nil)
	if err != nil {
		return explain(err, model)
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusUnauthorized {
		return explain(refusalOf(response), model)
	}
	return nil
}

// explain makes a failure that the caller may see. One that say returned stays as it is.
func explain(err error, model *hosted.Model) error {
	if known, ok := errors.AsType[*run.Failure](err); ok {
		return known
	}
	failure := run.Outage(hosted.CodeModelFailed, "%s", outbound.Explain(err))
	if refused, ok := errors.AsType[*refusal](err); ok {
		failure.Retryable, failure.AgentDown = refused.mayPass(), refused.status >= 500
		switch refused.status {
		case http.StatusUnauthorized, http.StatusForbidden:
			failure.Message = "it refused the api_key, with " + strconv.Itoa(refused.status) // its own words often quote part of the key
		case http.StatusNotFound:
			failure.Message += " (check its model, and that its url ends as in /v1)"
		}
	} else if _, notSent := errors.AsType[*outbound.NotSent](err); notSent {
		failure.Message = "could not connect: " + failure.Message
	} else if errors.Is(err, io.EOF) {
		failure.Message = "it closed the connection without an answer"
	}
	failure = upstream.Explain(failure, &agent.Target{Agent: &store.Agent{EndpointURL: model.URL}, Secrets: agent.Secrets{AuthHeader: model.APIKey}})
	// A secret that was cut in two would not be found, so the message is shortened only now.
	failure.Message = "the model " + strconv.Quote(model.Name) + " failed: " + payload.Clip(failure.Message, 1000)
	return failure.At(run.HopModel)
}
