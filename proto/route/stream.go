package route

import (
	"bytes"
	"net/http"
	"strings"
	"time"

	"patchbay/app/fault"
	"patchbay/app/payload"
)

// KeepAlive is the longest that a stream stays silent. Proxies cut idle connections from about 30 s.
const KeepAlive = 15 * time.Second

// Stream is an answer of server-sent events. It starts at its first Flush, so until
// then a handler can still refuse in the ordinary way.
type Stream struct {
	call    *Call
	pending bytes.Buffer
}

// Stream returns a stream that has not started.
func (c *Call) Stream() *Stream { return &Stream{call: c} }

// Started reports whether the headers have been sent.
func (s *Stream) Started() bool { return s.call.started }

// Some clients, such as Python's, take these for line ends. In JSON they occur only in strings.
var lineSeparators = strings.NewReplacer("\u0085", `\u0085`, "\u2028", `\u2028`, "\u2029", `\u2029`)

// Add queues an event whose data is JSON. An empty id or name is left out.
func (s *Stream) Add(id, name string, data any) {
	if id != "" {
		s.pending.WriteString("id: " + id + "\n")
	}
	if name != "" {
		s.pending.WriteString("event: " + name + "\n")
	}
	s.pending.WriteString("data: ")
	_, _ = lineSeparators.WriteString(&s.pending, string(payload.Encode(data)))
	s.pending.WriteString("\n\n")
}

// Flush sends what is queued or, if nothing is, a comment: some proxies hold the
// headers back until the body begins.
func (s *Stream) Flush() error {
	if s.pending.Len() == 0 {
		s.pending.WriteString(": heartbeat\n\n")
	}
	piece := s.pending.Bytes()
	s.pending = bytes.Buffer{} // an idle stream should not keep its largest page
	return s.call.sendPiece(eventStreamType+"; charset=utf-8", piece)
}

const eventStreamType = "text/event-stream"

// sendPiece sends part of an answer at once. The first starts it.
func (c *Call) sendPiece(contentType string, piece []byte) error {
	if !c.started {
		c.W.Header().Set("Cache-Control", "no-cache")
		c.W.Header().Set("X-Accel-Buffering", "no") // for nginx
		c.start(http.StatusOK, contentType)
	}
	c.extendDeadline()
	if _, err := c.W.Write(piece); err != nil || http.NewResponseController(c.W).Flush() != nil {
		return ErrClientGone
	}
	return nil
}

// ErrClientGone ends a stream that nobody is reading.
var ErrClientGone = fault.BadRequest.New("the client stopped reading")
