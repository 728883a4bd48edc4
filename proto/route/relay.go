package route

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"patchbay/app/payload"
)

// Relay lets a library's handler answer a call, and holds that answer to our own rules: it names its
// charset, a stream survives proxies and line readers, and a client that stops reading is dropped.
type Relay struct {
	call *Call
	// Mend, if set, corrects each piece that the handler writes.
	Mend func([]byte) []byte

	mu      sync.Mutex
	status  int
	failure error
	// over is set once the handler has returned, which a library's goroutine may outlive.
	over bool
	// pending is what the handler has written, and the client has not been sent.
	pending *bytes.Buffer
	// held has the value of each stand-in that has not been written. They all start with marker.
	held   map[string]jsontext.Value
	marker string
	marked int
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
	r.pending = buffers.Get().(*bytes.Buffer)
	handler.ServeHTTP(r, request)

	r.mu.Lock()
	defer r.mu.Unlock()
	if r.call.started || r.isStream() {
		_ = r.flush()
	} else {
		if r.pending.Len() == 0 && r.status == 0 {
			r.pending.WriteString("{}") // clients parse any 200
		}
		r.Header().Del("Cache-Control")
		_ = r.call.Send(cmp.Or(r.status, http.StatusOK), r.contentType(), r.pending.Bytes())
	}
	recycle(r.pending)
	r.over = true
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
	if !r.over && !r.call.started {
		r.status = status
		r.call.AdviseRetry(retryAfter)
	}
}

// KeepAlive keeps a proxy from cutting a call whose JSON answer is yet to come. That may start with white space.
func (r *Relay) KeepAlive() {
	if _, err := r.Write([]byte("\n")); err == nil {
		r.Flush()
	}
}

// StandIn returns a string for the handler to encode, once, in place of a checked value, which then takes its place in the
// answer. The libraries would check and copy the value at each level of their own encoding, which took most of their time.
func (r *Relay) StandIn(value jsontext.Value) string {
	if bytes.IndexByte(value, '\n') >= 0 || bytes.IndexByte(value, '\r') >= 0 {
		value = payload.Encode(value) // a stream's event is one line
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.held == nil {
		r.held, r.marker = map[string]jsontext.Value{}, rand.Text()[:12]
	}
	r.marked++
	standIn := r.marker + strconv.Itoa(r.marked)
	r.held[standIn] = value
	return standIn
}

// Header implements http.ResponseWriter.
func (r *Relay) Header() http.Header { return r.call.W.Header() }

// WriteHeader implements http.ResponseWriter.
func (r *Relay) WriteHeader(status int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.status = cmp.Or(r.status, status)
}

func (r *Relay) Write(piece []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	size := len(piece)
	if r.over {
		return 0, ErrClientGone
	}
	if r.Mend != nil {
		piece = r.Mend(piece)
	}
	for opening := []byte(`"` + r.marker); len(r.held) > 0; {
		start := bytes.Index(piece, opening)
		if start < 0 {
			break
		}
		standIn, after, _ := bytes.Cut(piece[start+1:], []byte(`"`))
		r.pending.Write(piece[:start])
		r.pending.Write(r.held[string(standIn)])
		delete(r.held, string(standIn))
		piece = after
	}
	r.pending.Write(piece)
	return size, nil
}

// Flush implements http.Flusher. The request's context tells of a client that has gone.
func (r *Relay) Flush() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.over {
		_ = r.flush()
	}
}

func (r *Relay) flush() error {
	piece := lineSeparators.Replace(r.pending.String())
	if r.pending.Reset(); r.pending.Cap() > socketBuffer {
		r.pending = new(bytes.Buffer) // an idle stream should not keep its largest event
	}
	return r.call.sendPiece(r.contentType(), []byte(piece))
}

func (r *Relay) isStream() bool { return r.Header().Get("Content-Type") == eventStreamType }

func (r *Relay) contentType() string {
	contentType := cmp.Or(r.Header().Get("Content-Type"), jsonType)
	if !strings.Contains(contentType, "charset") {
		contentType += "; charset=utf-8"
	}
	return contentType
}
