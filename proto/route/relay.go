package route

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"net/http"
	"strings"
	"sync"
	"time"
)

// Relay lets a library's handler answer a call, and holds that answer to our own rules: it names its
// charset, a stream survives proxies and line readers, and a client that stops reading is dropped.
type Relay struct {
	call *Call
	// Mend, if set, corrects each piece that the handler writes.
	Mend func([]byte) []byte

	mu       sync.Mutex
	status   int
	isStream bool
	failure  error
}

// Relay returns a relay that has not started.
func (c *Call) Relay() *Relay { return &Relay{call: c} }

// Request returns the call's request with another context and a JSON body, for a handler that is strict about headers.
func (r *Relay) Request(ctx context.Context, body []byte) *http.Request {
	request := r.call.R.WithContext(ctx)
	request.Body, request.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
	request.Header["Content-Type"] = []string{"application/json"}
	request.Header["Accept"] = []string{"application/json, " + eventStreamType}
	return request
}

// Serve has the handler answer. It returns the error that was last noted, for the log.
func (r *Relay) Serve(handler http.Handler, request *http.Request) error {
	handler.ServeHTTP(r, request)
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.call.started && r.status == 0 {
		_ = r.call.JSON(http.StatusOK, struct{}{}) // clients parse any 200
	}
	r.start()
	return r.failure
}

// Note records an error that the handler is about to report in its own words.
func (r *Relay) Note(err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.failure = err
}

// Refuse gives the handler's coming answer a status of ours and, unless it is 0, a time after which to try again.
func (r *Relay) Refuse(status int, retryAfter time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.call.started {
		r.status = status
		r.call.adviseRetry(retryAfter)
	}
}

// KeepAlive keeps a proxy from cutting a call whose JSON answer is yet to come. That may start with white space.
func (r *Relay) KeepAlive() {
	r.mu.Lock()
	if !r.call.started {
		r.call.startStream(jsonType)
	}
	r.call.extendDeadline()
	_, _ = io.WriteString(r.call.W, "\n")
	r.mu.Unlock()
	r.Flush()
}

// Header implements http.ResponseWriter.
func (r *Relay) Header() http.Header { return r.call.W.Header() }

// WriteHeader implements http.ResponseWriter.
func (r *Relay) WriteHeader(status int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.status = cmp.Or(r.status, status)
}

func (r *Relay) start() {
	if r.call.started {
		return
	}
	status, contentType := cmp.Or(r.status, http.StatusOK), cmp.Or(r.Header().Get("Content-Type"), jsonType)
	if r.isStream = contentType == eventStreamType; !strings.Contains(contentType, "charset") {
		contentType += "; charset=utf-8"
	}
	if r.isStream && status == http.StatusOK {
		r.call.startStream(contentType)
	} else {
		r.Header().Del("Cache-Control")
		r.call.start(status, contentType)
	}
}

func (r *Relay) Write(piece []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.start()
	size := len(piece)
	if r.Mend != nil {
		piece = r.Mend(piece)
	}
	if r.isStream || size > socketBuffer {
		r.call.extendDeadline()
	}
	var err error
	if r.isStream {
		_, err = r.call.W.Write([]byte(lineSeparators.Replace(string(piece))))
	} else {
		_, err = r.call.W.Write(piece)
	}
	return size, err
}

// Flush implements http.Flusher.
func (r *Relay) Flush() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.start()
	_ = http.NewResponseController(r.call.W).Flush() // the request's context tells of a client that has gone
}
