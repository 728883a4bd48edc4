package direct

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"

	"patchbay/app/payload"
	"patchbay/app/run"
)

// maxReplyBytes bounds a whole reply, one event of a stream, and the text that a stream adds up to.
const maxReplyBytes = 4 << 20

func tooLarge(what string) error {
	return run.Fail(run.CodeTooLarge, "%s is larger than the limit of %d bytes", what, maxReplyBytes)
}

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
	body, err := readAll(response.Body, response.ContentLength)
	if err != nil {
		return nil, err
	}
	return outputOf(body, emit)
}

func readAll(body io.Reader, length int64) ([]byte, error) {
	if length > maxReplyBytes {
		return nil, tooLarge("the agent's reply")
	}
	whole := bytes.NewBuffer(make([]byte, 0, max(length, 0)+bytes.MinRead))
	if _, err := whole.ReadFrom(io.LimitReader(body, maxReplyBytes+1)); err != nil {
		return nil, err
	}
	if whole.Len() > maxReplyBytes {
		return nil, tooLarge("the agent's reply")
	}
	return whole.Bytes(), nil
}

// parse checks a reply's JSON, and opens it if it is an object. The agent's work is
// done by now, so a repeated name or half a surrogate pair is passed on, not refused.
func parse(data []byte) (whole jsontext.Value, object payload.Object, err error) {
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

func invalid(cause error) error {
	return run.Fail(run.CodeInvalidResponse, "the agent's reply cannot be read: %v", cause)
}

func outputOf(body []byte, emit run.Emit) (jsontext.Value, error) {
	whole, reply, err := parse(body)
	if err != nil {
		return nil, invalid(err)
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
	status := response.StatusCode
	failure := &run.Failure{Code: "HTTP_" + strconv.Itoa(status)}
	if status < 400 {
		failure.Message = "the agent answered with a redirect, which is not followed; set endpoint_url to the final address"
		failure.AgentDown = true
		return failure
	}

	body, _ := io.ReadAll(io.LimitReader(response.Body, maxReplyBytes)) // the status stands, even if the body breaks off
	failure.Message = cmp.Or(strings.TrimSpace(string(body)), fmt.Sprintf("the agent answered %d %s", status, http.StatusText(status)))
	if _, reply, err := parse(body); err == nil {
		_, err = openEnvelope(reply, emit)
		if own, ok := errors.AsType[*run.Failure](err); ok {
			failure = own
		}
	}
	failure.AgentDown = status >= 500
	failure.Retryable = failure.Retryable || status >= 500 || status == http.StatusTooManyRequests || status == http.StatusRequestTimeout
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
