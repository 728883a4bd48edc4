package direct

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/tmaxmax/go-sse"
	"golang.org/x/text/encoding/htmlindex"

	"patchbay/app/payload"
	"patchbay/app/run"
	"patchbay/proto/upstream"
)

// stream passes an answer on piece by piece, and works out the output.
type stream struct {
	emit run.Emit
	// ended is set by the agent's own mark of the end. Output may be set with it.
	ended  bool
	output jsontext.Value
	// Failing that, the output is made of the first of these that there is.
	outputText, text strings.Builder
	data             []jsontext.Value

	pieces, bytes int
}

func (s *stream) result() (jsontext.Value, error) {
	switch {
	case s.output != nil:
		return s.output, nil
	case s.outputText.Len() > 0:
		return payload.Text(s.outputText.String()), nil
	case s.pieces == 0 && !s.ended:
		return nil, upstream.Invalid(errors.New("its stream ended with nothing in it"))
	case s.text.Len() > 0 || len(s.data) == 0:
		return payload.Text(s.text.String()), nil
	case s.bytes > upstream.MaxReplyBytes:
		return nil, upstream.TooLarge("the data that the agent streamed")
	case len(s.data) == 1:
		return s.data[0], nil
	default:
		return wrapped(payload.Encode(s.data)), nil
	}
}

// record is a run.Emit that also keeps what the output may be made of.
func (s *stream) record(eventType string, content jsontext.Value) error {
	s.pieces++
	switch eventType {
	case run.EventFailed, run.EventCanceled:
		return agentError(content)
	case run.EventCompleted:
		s.ended = true
		return s.addValue(content, payload.Open(content))
	case run.EventMessage:
		text, isText := run.DeltaText(payload.Open(content))
		if !isText && s.bytes <= upstream.MaxReplyBytes {
			s.data, s.bytes = append(s.data, content), s.bytes+len(content)
		}
		if s.text.WriteString(text); s.text.Len() > upstream.MaxReplyBytes {
			return upstream.TooLarge(streamedText)
		}
	}
	return s.emit(eventType, content)
}

const streamedText = "the text that the agent streamed"

func (s *stream) addText(text string) error { return s.record(run.EventMessage, payload.Text(text)) }

// addValue takes one JSON value of a stream.
func (s *stream) addValue(whole jsontext.Value, object payload.Object) error {
	switch text, isText := payload.String(whole); {
	case isText:
		return s.addText(text)
	case !payload.IsObject(whole):
		return s.record(run.EventMessage, wrapped(whole))
	case object.Get("event_type") != nil && object.Get("payload") != nil:
		return emitEvent(object, s.record)
	}
	output, err := openEnvelope(object, s.record)
	switch text, isText := payload.String(object.Get("output")); {
	case err != nil:
		return err
	case isText:
		return s.addOutputText(text)
	case !payload.Absent(object.Get("output")):
		s.output, s.ended = output, true
	case object.Get("events") == nil && !s.ended:
		return s.record(run.EventMessage, bytes.Clone(whole))
	}
	return nil
}

// addOutputText takes an output that is a string. Some agents send their pieces that way, and
// some the whole answer after its pieces, so it is passed on only if no other text has been.
func (s *stream) addOutputText(text string) error {
	onlyText := s.text.Len() == s.outputText.Len()
	if s.outputText.WriteString(text); s.outputText.Len() > upstream.MaxReplyBytes {
		return upstream.TooLarge(streamedText)
	}
	if onlyText {
		return s.addText(text)
	}
	return nil
}

func readLines(body io.Reader, emit run.Emit) (jsontext.Value, error) {
	const aLine = "a line of the agent's stream"
	s := stream{emit: emit}
	lines := bufio.NewScanner(body)
	lines.Buffer(nil, upstream.MaxReplyBytes+len("\r\n"))
	for number := 1; !s.ended && lines.Scan(); number++ {
		switch size := len(bytes.TrimSpace(lines.Bytes())); {
		case size == 0:
			continue
		case size > upstream.MaxReplyBytes:
			return nil, upstream.TooLarge(aLine)
		}
		whole, object, err := upstream.Parse(lines.Bytes())
		if err != nil {
			// A broken connection leaves half a line, and is the better explanation.
			return nil, cmp.Or(lines.Err(), upstream.Invalid(fmt.Errorf("line %d: %w", number, err)))
		}
		if err := s.addValue(whole, object); err != nil {
			return nil, err
		}
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return nil, upstream.TooLarge(aLine)
	}
	if lines.Err() != nil {
		return nil, lines.Err()
	}
	return s.result()
}

func readEventStream(body io.Reader, emit run.Emit) (jsontext.Value, error) {
	s := stream{emit: emit}
	for event, err := range upstream.Events(body) {
		if err == nil {
			err = s.addEvent(event)
		}
		if err != nil {
			return nil, err
		}
		if s.ended {
			break
		}
	}
	return s.result()
}

func (s *stream) addEvent(event sse.Event) error {
	whole, object, err := upstream.Parse([]byte(event.Data))
	// A bare 7 or true is far more likely a token of text than a JSON value.
	isJSON := err == nil && (payload.IsObject(whole) || whole.Kind() == '"' && len(whole) == len(event.Data))
	switch {
	case event.Type == "error" && (!isJSON || payload.Absent(object.Get("error"))):
		if !isJSON {
			whole = payload.Encode(event.Data)
		}
		return agentError(whole)
	case event.Data == "[DONE]", event.Type == "done", event.Type == "end":
		if s.ended = true; payload.IsObject(whole) && isJSON {
			return s.addValue(whole, object)
		}
		return nil
	case event.Type == "ping", event.Type == "heartbeat", event.Data == "":
		return nil
	case !isJSON:
		return s.addText(strings.ToValidUTF8(event.Data, "\ufffd"))
	case strings.HasPrefix(event.Type, "run.") && payload.IsObject(whole) && object.Get("event_type") == nil:
		return s.record(event.Type, whole)
	default:
		return s.addValue(whole, object)
	}
}

// readText reads a reply whose type says text, or nothing. Many frameworks label JSON so.
func readText(response *http.Response, mediaType, charset string, emit run.Emit) (jsontext.Value, error) {
	encoding, err := htmlindex.Get(cmp.Or(charset, "utf-8"))
	if err != nil {
		return nil, upstream.Invalid(fmt.Errorf("its charset, %.40q, is not known", charset))
	}
	body := bufio.NewReaderSize(encoding.NewDecoder().Reader(response.Body), textBuffer)
	first, err := firstByte(body)
	switch {
	case err != nil:
		return nil, err
	case body.Buffered() == 0 && mediaType == "":
		return nil, upstream.Invalid(errors.New("it is empty"))
	case first == '<' && mediaType == "text/html":
		return nil, upstream.Invalid(errors.New("it is a web page; check the agent's endpoint_url"))
	case response.ContentLength < 0 && first != '{' && first != '[':
		return streamText(body, emit)
	}

	whole, err := upstream.ReadAll(body, response.ContentLength)
	if err != nil {
		return nil, err
	}
	if _, _, err := upstream.Parse(whole); err == nil && (first == '{' || first == '[') {
		return outputOf(whole, emit)
	}
	return payload.Text(string(whole)), nil
}

// textBuffer always has room for all that the decoder gives at once, which never ends inside a character.
const textBuffer = 16 << 10

func streamText(body io.Reader, emit run.Emit) (jsontext.Value, error) {
	s := stream{emit: emit}
	piece := make([]byte, textBuffer)
	for {
		n, err := body.Read(piece)
		if n > 0 {
			err = cmp.Or(s.addText(string(piece[:n])), err)
		}
		if errors.Is(err, io.EOF) {
			return payload.Text(s.text.String()), nil
		}
		if err != nil {
			return nil, err
		}
	}
}
