package direct

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"io"
	"mime"
	"net/http"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"patchbay/app/payload"
	"patchbay/app/run"
	"patchbay/proto/upstream"
)

// readReply returns the output. An error that is not a *run.Failure came from the connection.
func readReply(response *http.Response, emit run.Emit) (jsontext.Value, error) {
	if response.StatusCode >= 300 {
		return nil, readRefusal(response, emit)
	}
	switch mediaType, parameters, _ := mime.ParseMediaType(response.Header.Get("Content-Type")); {
	case mediaType == "text/event-stream":
		return readEventStream(response.Body, emit)
	case strings.HasSuffix(mediaType, "ndjson"), strings.HasSuffix(mediaType, "jsonl"), strings.HasSuffix(mediaType, "jsonlines"):
		return readLines(response.Body, emit)
	case mediaType == "", strings.HasPrefix(mediaType, "text/"):
		return readText(response, mediaType, parameters["charset"], emit)
	}
	body, err := upstream.ReadAll(response.Body, response.ContentLength)
	if err != nil {
		return nil, err
	}
	return outputOf(body, emit)
}

func outputOf(body []byte, emit run.Emit) (jsontext.Value, error) {
	whole, reply, err := upstream.Parse(body)
	if err != nil {
		return nil, upstream.Invalid(err)
	}
	if !payload.IsObject(whole) {
		return wrapped(whole), nil
	}
	output, err := openEnvelope(reply, emit)
	if output == nil && err == nil {
		output = payload.Encode(reply.Without("events", "metadata", "cost_usd", "error"))
	}
	return output, err
}

func wrapped(value jsontext.Value) jsontext.Value {
	return payload.Encode(payload.Object{{Name: "response", Value: value}})
}

// openEnvelope emits a reply's events, then returns its error or its output. It may have neither.
func openEnvelope(reply payload.Object, emit run.Emit) (jsontext.Value, error) {
	for event := range payload.Elements(reply.Get("events")) {
		if err := emitEvent(payload.Open(event), emit); err != nil {
			return nil, err
		}
	}
	if reported := reply.Get("error"); !payload.Absent(reported) {
		return nil, agentError(reported)
	}
	switch output := reply.Get("output"); {
	case output == nil, payload.IsObject(output):
		return output, nil
	case payload.Absent(output):
		return jsontext.Value("{}"), nil
	case output.Kind() == '"':
		return payload.Encode(payload.Object{{Name: "text", Value: output}}), nil
	default:
		return wrapped(output), nil
	}
}

func emitEvent(event payload.Object, emit run.Emit) error {
	if content := event.Get("payload"); payload.IsObject(content) {
		return emit(event.FirstText("event_type"), content)
	}
	return nil
}

// agentError reads an error of any shape.
func agentError(reported jsontext.Value) *run.Failure {
	fields := payload.Open(reported)
	code := fields.FirstText("code", "error_code")
	if fields.Get("code").Kind() == '0' {
		code = string(fields.Get("code"))
	}
	text, _ := payload.String(reported)
	return &run.Failure{
		Code: code, Message: cmp.Or(fields.FirstText("message", "error_message"), text, string(reported)),
		Retryable: fields.Get("retryable").Kind() == 't',
	}
}

// readRefusal judges the status before the body, which is often a proxy's page.
func readRefusal(response *http.Response, emit run.Emit) error {
	failure, body := upstream.Refusal(response)
	if _, reply, err := upstream.Parse(body); err == nil {
		_, err = openEnvelope(reply, emit)
		if own, ok := errors.AsType[*run.Failure](err); ok {
			failure.Code, failure.Message, failure.Retryable = own.Code, own.Message, own.Retryable || failure.Retryable
		}
	}
	return failure
}

// firstByte waits for the first byte that is not white space. It returns 0 if there is none.
func firstByte(body *bufio.Reader) (byte, error) {
	for n := 1; n <= 1024; n++ {
		ahead, err := body.Peek(n)
		switch {
		case errors.Is(err, io.EOF):
			return 0, nil
		case err != nil:
			return 0, err
		case len(bytes.TrimSpace(ahead[n-1:])) > 0:
			return ahead[n-1], nil
		}
	}
	return 0, nil
}
