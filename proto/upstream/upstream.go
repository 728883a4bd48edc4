// Package upstream is what the connectors that call agents over HTTP share: sending, reading within limits, and saying what failed.
package upstream

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"iter"
	"mime"
	"net/http"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/tmaxmax/go-sse"

	"patchbay/app/agent"
	"patchbay/app/egress"
	"patchbay/app/payload"
	"patchbay/proto/outbound"
)

// MaxReplyBytes bounds a whole reply, one event of a stream, and what a stream adds up to.
const MaxReplyBytes = 4 << 20

// TokenHeader carries an agent's secret, as OpenLinker sends it.
const TokenHeader = "X-OpenLinker-Token"

// RoundTripper makes a function an http.RoundTripper.
type RoundTripper func(*http.Request) (*http.Response, error)

// RoundTrip implements http.RoundTripper.
func (f RoundTripper) RoundTrip(request *http.Request) (*http.Response, error) { return f(request) }

// Send makes a request of a standard protocol to an agent. Only the origin of its endpoint_url
// gets its secret, which also goes in keyHeader if that is set, and an admin's trust.
func Send(client *outbound.Client, target *agent.Target, request *http.Request, keyHeader string) (*http.Response, error) {
	request.Header.Set("User-Agent", outbound.UserAgent)
	atHome := egress.Origin(request.URL.String()) == egress.Origin(target.EndpointURL)
	switch scheme, _, hasScheme := strings.Cut(target.Secrets.AuthHeader, " "); {
	case !atHome || scheme == "":
	case hasScheme && (strings.EqualFold(scheme, "Bearer") || strings.EqualFold(scheme, "Basic")):
		request.Header.Set("Authorization", target.Secrets.AuthHeader)
	case keyHeader != "":
		request.Header.Set(keyHeader, target.Secrets.AuthHeader)
	default:
		request.Header.Set("Authorization", "Bearer "+target.Secrets.AuthHeader)
		request.Header[TokenHeader] = []string{target.Secrets.AuthHeader}
	}
	return client.Do(request, atHome && target.EndpointTrusted)
}

// IsEventStream reports whether a reply is server-sent events.
func IsEventStream(response *http.Response) bool {
	mediaType, _, _ := mime.ParseMediaType(response.Header.Get("Content-Type"))
	return mediaType == "text/event-stream"
}

// ReadAll reads a reply of this length, which is negative if it is not known.
func ReadAll(body io.Reader, length int64) ([]byte, error) {
	if length > MaxReplyBytes {
		return nil, TooLarge("the agent's reply")
	}
	whole := bytes.NewBuffer(make([]byte, 0, max(length, 0)+bytes.MinRead))
	if _, err := whole.ReadFrom(io.LimitReader(body, MaxReplyBytes+1)); err != nil {
		return nil, err
	}
	if whole.Len() > MaxReplyBytes {
		return nil, TooLarge("the agent's reply")
	}
	return whole.Bytes(), nil
}

// Events reads server-sent events. An error is the last that it yields.
func Events(body io.Reader) iter.Seq2[sse.Event, error] {
	return func(yield func(sse.Event, error) bool) {
		// Hand-written servers often leave the blank line off their last event.
		for event, err := range sse.Read(io.MultiReader(body, strings.NewReader("\n\n")), &sse.ReadConfig{MaxEventSize: MaxReplyBytes + 1024}) {
			if errors.Is(err, bufio.ErrTooLong) || len(event.Data) > MaxReplyBytes {
				err = TooLarge("an event of the agent's stream")
			}
			if !yield(event, err) || err != nil {
				return
			}
		}
	}
}

// Drain waits a moment for the end of a stream that has said all that is wanted. A connection can be used again only after that.
func Drain(response *http.Response) {
	defer time.AfterFunc(20*time.Millisecond, func() { _ = response.Body.Close() }).Stop()
	_, _ = io.CopyN(io.Discard, response.Body, 4<<10)
}

// Parse checks a reply's JSON, and opens it if it is an object. The agent's work is
// done by now, so a repeated name or half a surrogate pair is passed on, not refused.
func Parse(data []byte) (whole jsontext.Value, object payload.Object, err error) {
	whole = payload.Trim(data)
	var into any = &object
	switch {
	case len(whole) == 0:
		return nil, nil, errors.New("it is empty")
	case !utf8.Valid(whole):
		return nil, nil, errors.New("it is not UTF-8")
	case !payload.IsObject(whole):
		into = new(jsontext.Value)
	}
	err = payload.Decode(whole, into, payload.Lenient)
	return whole, object, err
}
