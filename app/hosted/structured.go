package hosted

import (
	"bytes"
	"context"
	"errors"
	"io"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"patchbay/app/deployment"
	"patchbay/app/payload"
	"patchbay/app/run"
)

// concludeStructured takes a reply that was not held to the schema, or nil. Unless that fits, the model
// is asked with the schema, and then once more with what was wrong.
func (x *execution) concludeStructured(ctx context.Context, f *frame, reply *Reply) (*Output, error) {
	speaker := x.speaker(f)
	for asked := 0; ; asked++ {
		if reply != nil {
			output, failure := x.readStructured(speaker, reply)
			switch {
			case failure == nil:
				f.say(RoleAssistant, string(output.Data))
				return x.conclude(f, output)
			case asked == 2:
				return nil, failure
			}
			f.say(RoleAssistant, reply.Text)
			f.say(RoleUser, "That is not usable: "+failure.Message+". Reply with only the JSON object.")
		}
		var err error
		if reply, err = x.complete(ctx, f, nil, speaker.Schema); err != nil {
			return nil, err
		}
	}
}

func (x *execution) readStructured(speaker *deployment.Agent, reply *Reply) (*Output, *run.Failure) {
	text := reply.Text
	if strings.TrimSpace(text) == "" {
		text = reply.Reasoning // where some servers put it
	}
	object := firstObject([]byte(text))
	switch {
	case object == nil && reply.Truncated:
		return nil, run.Fail(CodeOutputInvalid, "the answer was cut off, as the model ran out of tokens")
	case object == nil && strings.TrimSpace(reply.Text) == "":
		return nil, run.Fail(CodeOutputEmpty, "the answer is empty")
	case object == nil:
		return nil, run.Fail(CodeOutputInvalid, "the answer holds no JSON object")
	}
	if mismatch := x.plan.schemas[speaker.Name].Check("the answer", object); mismatch != nil {
		return nil, run.Fail(CodeOutputInvalid, "%s", mismatch)
	}
	output := &Output{Text: speaker.TextOf(object), Data: sorted(object)}
	if output.Text == "" {
		return nil, run.Fail(CodeOutputEmpty, "the answer has no text at %s", speaker.TextPointer)
	}
	return output, nil
}

// firstObject cuts a JSON object out of whatever a model put round it. It returns nil if there is none.
// What lies inside an object that breaks off is only a part of an answer, and is passed over.
func firstObject(text []byte) (object jsontext.Value) {
	for start := bytes.IndexByte(text, '{'); start >= 0; start = bytes.IndexByte(text, '{') {
		found, err := jsontext.NewDecoder(bytes.NewBuffer(text[start:])).ReadValue()
		if err == nil && payload.Decode(found, &object) == nil {
			return object
		}
		broken, isBroken := errors.AsType[*jsontext.SyntacticError](err)
		if !isBroken || errors.Is(err, io.ErrUnexpectedEOF) {
			break
		}
		text = text[start+max(1, int(broken.ByteOffset)):]
	}
	return nil
}

// sorted returns a checked value compact and with its keys in order. Its numbers stay exact.
func sorted(value jsontext.Value) jsontext.Value {
	value = value.Clone()
	_ = value.Format(jsontext.ReorderRawObjects(true), payload.Lenient) // it stays as it is on failure
	return value
}
