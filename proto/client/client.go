// Package client calls a Patchbay's REST API.
package client

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"net/http"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/tmaxmax/go-sse"

	"patchbay/app/fault"
	"patchbay/app/payload"
	"patchbay/proto/rest"
	"patchbay/proto/route"
	"patchbay/store"
)

// MaxEventBytes is above any event that a server sends, however much of it is escaped.
const MaxEventBytes = 64 << 20

// Client calls one server with one credential.
type Client struct {
	// URL is the server's base URL, with its sub-path if it has one.
	URL, Token string
	// Header is added to every request. It may be nil.
	Header http.Header
	// Transport is http.DefaultTransport if nil.
	Transport http.RoundTripper
}

// With returns a client that also sends a header.
func (c Client) With(name, value string) Client {
	if c.Header = c.Header.Clone(); c.Header == nil {
		c.Header = http.Header{}
	}
	c.Header.Set(name, value)
	return c
}

// Refusal is an answer that is not a success.
type Refusal struct {
	Status        int
	Code, Message string
}

func (r *Refusal) Error() string { return r.Message }

// Unreachable is the error of a request that got no whole answer.
type Unreachable struct {
	URL   string
	Cause error
}

func (e *Unreachable) Error() string { return fmt.Sprintf("no answer from %s: %v", e.URL, e.Cause) }
func (e *Unreachable) Unwrap() error { return e.Cause }

// Call sends body, unless it is nil, to a path below /api/v1, and decodes the answer into answer, unless that is nil.
func (c Client) Call(ctx context.Context, method, path string, body, answer any) error {
	return c.CallRoot(ctx, method, rest.Prefix+path, body, answer)
}

// CallRoot is Call for a path below the server's root.
func (c Client) CallRoot(ctx context.Context, method, path string, body, answer any) error {
	response, err := c.send(ctx, method, path, body)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	whole, err := io.ReadAll(response.Body)
	if err != nil {
		return &Unreachable{c.URL, err}
	}
	if answer != nil && json.Unmarshal(whole, answer, payload.Lenient) != nil {
		return fmt.Errorf("%s does not answer like a Patchbay server; check the URL", c.URL)
	}
	return nil
}

func (c Client) send(ctx context.Context, method, path string, body any) (*http.Response, error) {
	var encoded []byte
	if body != nil {
		encoded = payload.Encode(body)
	}
	request, err := http.NewRequestWithContext(ctx, method, strings.TrimRight(c.URL, "/")+path, bytes.NewReader(encoded))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := c.Do(request)
	if err == nil && response.StatusCode >= 300 {
		return nil, RefusalOf(response)
	}
	return response, err
}

// Do sends any request to the server, with the client's headers and credential.
func (c Client) Do(request *http.Request) (*http.Response, error) {
	maps.Copy(request.Header, c.Header)
	if c.Token != "" {
		request.Header.Set("Authorization", "Bearer "+c.Token)
	}
	// The transport follows no redirect, which would turn a POST into a GET.
	response, err := cmp.Or(c.Transport, http.DefaultTransport).RoundTrip(request)
	if err != nil {
		return nil, &Unreachable{c.URL, err}
	}
	return response, nil
}

// RefusalOf reads and closes an answer that is not a success.
func RefusalOf(response *http.Response) *Refusal {
	defer response.Body.Close()
	var refused route.ErrorBody
	if json.UnmarshalRead(response.Body, &refused) != nil || refused.Error == nil {
		refused.Error = &fault.Error{Message: fmt.Sprintf("%s answered %s", response.Request.URL.Redacted(), response.Status)}
	}
	return &Refusal{response.StatusCode, refused.Error.Code, refused.Error.Message}
}

// Stream calls each for the run's events above after, as they happen. It returns nil once
// the server has ended the stream, which it does when the run has no more.
func (c Client) Stream(ctx context.Context, run store.ID, after int, each func(*rest.Event) error) error {
	response, err := c.send(ctx, http.MethodGet, rest.Prefix+"/runs/"+run.String()+"/stream?after_sequence="+strconv.Itoa(after), nil)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	for frame, err := range sse.Read(response.Body, &sse.ReadConfig{MaxEventSize: MaxEventBytes}) {
		if err != nil {
			return &Unreachable{c.URL, err}
		}
		var data struct {
			rest.Event
			route.ErrorBody
		}
		if err := json.Unmarshal([]byte(frame.Data), &data, payload.Lenient); err != nil {
			return err
		}
		if data.Error != nil {
			return &Refusal{http.StatusServiceUnavailable, data.Error.Code, data.Error.Message}
		}
		if err := each(&data.Event); err != nil {
			return err
		}
	}
	return nil
}
