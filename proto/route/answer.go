package route

import (
	"bytes"
	"io"
	"net/http"
	"strconv"
	"sync"
	"time"

	"patchbay/app/fault"
	"patchbay/app/payload"
)

const (
	jsonType       = "application/json; charset=utf-8"
	maxPooledBytes = 2 << 20
	// socketBuffer is how much can be written to a client that does not read.
	socketBuffer = 32 << 10
	// writePatience is how long a client may leave one part of a stream, or a large answer, unread.
	writePatience = 2 * time.Minute
)

var buffers = sync.Pool{New: func() any { return new(bytes.Buffer) }}

func recycle(buffer *bytes.Buffer) {
	if buffer.Cap() <= maxPooledBytes {
		buffer.Reset()
		buffers.Put(buffer)
	}
}

var statuses = map[fault.Kind]int{
	fault.BadRequest:   http.StatusBadRequest,
	fault.Unauthorized: http.StatusUnauthorized,
	fault.Forbidden:    http.StatusForbidden,
	fault.NotFound:     http.StatusNotFound,
	fault.WrongMethod:  http.StatusMethodNotAllowed,
	fault.Conflict:     http.StatusConflict,
	fault.TooLarge:     http.StatusRequestEntityTooLarge,
	fault.Invalid:      http.StatusUnprocessableEntity,
	fault.Outdated:     http.StatusUpgradeRequired,
	fault.RateLimited:  http.StatusTooManyRequests,
	fault.Internal:     http.StatusInternalServerError,
	fault.Unavailable:  http.StatusServiceUnavailable,
}

// StatusOf returns the HTTP status of a refusal.
func StatusOf(refusal *fault.Error) int { return statuses[refusal.Kind] }

// ErrorBody is the body of every refusal.
type ErrorBody struct {
	Error *fault.Error `json:"error"`
}

// ErrorFormat gives the status and body with which a surface refuses.
type ErrorFormat func(*fault.Error) (status int, body any)

func usualErrorFormat(refusal *fault.Error) (int, any) { return StatusOf(refusal), ErrorBody{refusal} }

func (c *Call) fail(refusal *fault.Error, format ErrorFormat) {
	c.AdviseRetry(refusal.RetryAfter)
	if refusal.Kind == fault.Unauthorized {
		c.W.Header().Set("WWW-Authenticate", "Bearer")
	}
	_ = c.JSON(format(refusal))
	if c.R.ContentLength < 0 || c.R.ContentLength > 128<<10 {
		c.discardBody()
	}
}

// AdviseRetry tells the client when to try again, unless that is 0.
func (c *Call) AdviseRetry(after time.Duration) {
	if after > 0 {
		c.W.Header().Set("Retry-After", strconv.Itoa(int(after.Seconds())))
	}
}

// discardBody lets a client finish sending a large body that has been refused. Many
// read nothing until they have, and would see a broken connection in place of the reason.
func (c *Call) discardBody() {
	control := http.NewResponseController(c.W)
	if control.Flush() == nil && control.SetReadDeadline(time.Now().Add(2*time.Second)) == nil {
		_, _ = io.CopyN(io.Discard, c.R.Body, 8*MaxBodyBytes)
	}
}

// JSON answers with a value.
func (c *Call) JSON(status int, value any) error {
	body := buffers.Get().(*bytes.Buffer)
	defer recycle(body)
	payload.EncodeTo(body, value)
	body.WriteByte('\n')
	return c.Send(status, jsonType, body.Bytes())
}

// Send answers with a body. Its error is always nil, so that a handler can end with it:
// nothing can be done about a client that has gone.
func (c *Call) Send(status int, contentType string, body []byte) error {
	c.W.Header()["Content-Length"] = []string{strconv.Itoa(len(body))}
	c.start(status, contentType)
	if len(body) > socketBuffer {
		c.extendDeadline()
	}
	_, _ = c.W.Write(body)
	return nil
}

// AllowCaching lets any cache keep the answer for a few minutes.
func (c *Call) AllowCaching() { c.W.Header().Set("Cache-Control", "public, max-age=300") }

// Empty answers without a body.
func (c *Call) Empty(status int) error {
	c.TakeOver(status)
	c.W.WriteHeader(c.status)
	return nil
}

// TakeOver tells the router that the handler has answered by itself, as an upgrade does.
func (c *Call) TakeOver(status int) { c.started, c.status = true, status }

func (c *Call) start(status int, contentType string) {
	header := c.W.Header()
	header["Content-Type"] = []string{contentType}
	header["X-Content-Type-Options"] = []string{"nosniff"}
	if header["Cache-Control"] == nil {
		header["Cache-Control"] = []string{"no-store"}
	}
	c.TakeOver(status)
	c.W.WriteHeader(status)
}

func (c *Call) extendDeadline() {
	_ = http.NewResponseController(c.W).SetWriteDeadline(time.Now().Add(writePatience))
}
