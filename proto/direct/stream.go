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
)

// stream passes an answer on piece by piece, and works out the output.
type stream struct {
	emit run.Emit
	text strings.Builder
	// output is set once the agent gives one, which ends the stream. Failing that the
	// output is the text, and failing that the last object that was not understood.
	output, lastObject jsontext.Value
}

func (s *stream) result() jsontext.Value {
	switch {
	case s.output != nil:
		return s.output
	case s.text.Len() == 0 && s.lastObject != nil:
		return s.lastObject
	default:
		return payload.Text(s.text.String())
	}
}

// record is a run.Emit that also keeps the text.
func (s *stream) record(eventType string, content jsontext.Value) error {
	if eventType == run.EventMessage {
		text, isText := run.DeltaText(payload.Open(content))
		if !isText {
			s.lastObject = content
		}
		if s.text.WriteString(text); s.text.Len() > maxReplyBytes {
			return tooLarge("the text that the agent streamed")
		}
	}
	return s.emit(eventType, content)
}

func (s *stream) addText(text string) error { return s.record(run.EventMessage, payload.Text(text)) }

// addValue takes one JSON value of a stream.
func (s *stream) addValue(whole jsontext.Value, object payload.Object) (err error) {
	switch text, isText := payload.String(whole); {
	case isText:
		return s.addText(text)
	case !payload.IsObject(whole):
		return s.record(run.EventMessage, wrapped(whole))
	case object.Get("event_type") != nil && object.Get("payload") != nil:
		return emitEvent(object, s.record)
	}
	if s.output, err = openEnvelope(object, s.record); s.output != nil || err != nil || object.Get("events") != nil {
		return err
	}
	return s.record(run.EventMessage, bytes.Clone(whole))
}

func readLines(body io.Reader, emit run.Emit) (jsontext.Value, error) {
	const aLine = "a line of the agent's stream"
	s := stream{emit: emit}
	lines := bufio.NewScanner(body)
	lines.Buffer(nil, maxReplyBytes+len("\r\n"))
	for number := 1; s.output == nil && lines.Scan(); number++ {
		switch size := len(bytes.TrimSpace(lines.Bytes())); {
		case size == 0:
			continue
		case size > maxReplyBytes:
			return nil, tooLarge(aLine)
		}
		whole, object, err := parse(lines.Bytes())
		if err != nil {
			// A broken connection leaves half a line, and is the better explanation.
			return nil, cmp.Or(lines.Err(), invalid(fmt.Errorf("line %d: %w", number, err)))
		}
		if err := s.addValue(whole, object); err != nil {
			return nil, err
		}
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return nil, tooLarge(aLine)
	}
	return s.result(), lines.Err()
}

func readEventStream(body io.Reader, emit run.Emit) (jsontext.Value, error) {
	s := stream{emit: emit}
	// Hand-written servers often leave the blank line off their last event.
	body = io.MultiReader(body, strings.NewReader("\n\n"))
	for event, err := range sse.Read(body, &sse.ReadConfig{MaxEventSize: maxReplyBytes + 1024}) {
		if errors.Is(err, bufio.ErrTooLong) || len(event.Data) > maxReplyBytes {
			return nil, tooLarge("an event of the agent's stream")
		}
		if err == nil && event.Data != "[DONE]" {
			err = s.addEvent(event)
		}
		if err != nil {
			return nil, err
		}
		if s.output != nil || event.Data == "[DONE]" {
			break
		}
	}
	return s.result(), nil
}

func (s *stream) addEvent(event sse.Event) error {
	whole, object, err := parse([]byte(event.Data))
	// A bare 7 or true is far more likely a token of text than a JSON value.
	isJSON := err == nil && (payload.IsObject(whole) || whole.Kind() == '"' && len(whole) == len(event.Data))
	switch {
	case event.Type == "error" && (!isJSON || payload.Absent(object.Get("error"))):
		if !isJSON {
			whole = payload.Encode(event.Data)
		}
		return agentError(whole)
	case event.Type == "ping", event.Type == "heartbeat", event.Data == "":
		return nil
	case !isJSON:
		return s.addText(strings.ToValidUTF8(event.Data, "\ufffd"))
	case run.IsAgentEvent(event.Type) && payload.IsObject(whole) && object.Get("event_type") == nil:
		return s.record(event.Type, whole)
	default:
		return s.addValue(whole, object)
	}
}

// readText reads a reply whose type says text, or nothing. Many frameworks label JSON so.
func readText(response *http.Response, mediaType, charset string, emit run.Emit) (jsontext.Value, error) {
	encoding, err := htmlindex.Get(cmp.Or(charset, "utf-8"))
	if err != nil {
		return nil, invalid(fmt.Errorf("its charset, %.40q, is not known", charset))
	}
	body := bufio.NewReader(encoding.NewDecoder().Reader(response.Body))
	first, err := firstByte(body)
	switch {
	case err != nil:
		return nil, err
	case body.Buffered() == 0 && mediaType == "":
		return nil, invalid(errors.New("it is empty"))
	case first == '<' && mediaType == "text/html":
		return nil, invalid(errors.New("it is a web page; check the agent's endpoint_url"))
	case response.ContentLength < 0 && first != '{' && first != '[':
		return streamText(body, emit)
	}

	whole, err := readAll(body, response.ContentLength)
	if err != nil {
		return nil, err
	}
	if _, _, err := parse(whole); err == nil && (first == '{' || first == '[') {
		return outputOf(whole, emit)
	}
	return payload.Text(string(whole)), nil
}

// streamText relies on the decoder before it, whose reads never end inside a character.
func streamText(body io.Reader, emit run.Emit) (jsontext.Value, error) {
	s := stream{emit: emit}
	piece := make([]byte, 8<<10)
	for {
		n, err := body.Read(piece)
		if n > 0 {
			err = cmp.Or(s.addText(string(piece[:n])), err)
		}
		if errors.Is(err, io.EOF) {
			return s.result(), nil
		}
		if err != nil {
			return nil, err
		}
	}
}
