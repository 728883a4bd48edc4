package mcp

import (
	"cmp"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"patchbay/app/payload"
	"patchbay/app/run"
)

// toolResult is what a tool answered.
type toolResult struct {
	whole, structured jsontext.Value
	fields            payload.Object
	texts             []string
	onlyText          bool
}

func (r *toolResult) text() string { return strings.Join(r.texts, "\n") }

// read takes the whole result apart, and fails if the tool did.
func (r *toolResult) read() error {
	r.fields, r.onlyText = payload.Open(r.whole), true
	r.structured = r.fields.Get("structuredContent")
	for item := range payload.Elements(r.fields.Get("content")) {
		content := payload.Open(item)
		if text, _ := payload.String(content.Get("text")); content.FirstText("type") == "text" {
			r.texts = append(r.texts, text)
		} else {
			r.onlyText = false
		}
	}
	switch {
	case r.fields.Get("isError").Kind() == 't':
		return run.Fail(CodeToolError, "%s", cmp.Or(r.text(), string(r.structured)))
	case len(r.fields) == 0:
		return invalid("the tool's result is empty")
	}
	return nil
}

// output is the result as a run has it.
func (r *toolResult) output() jsontext.Value {
	switch {
	case payload.IsObject(r.fields.Get("output")): // as OpenLinker has it
		return r.fields.Get("output")
	case payload.IsObject(r.structured) && r.onlyText:
		return r.structured
	case payload.IsObject(r.structured): // its images and the like must not be lost
		return payload.Encode(payload.Open(r.structured).With(run.MCPResultMember, r.fields.Without("structuredContent")))
	}
	output := payload.Object{{Name: run.MCPResultMember, Value: r.whole}}
	if r.onlyText && len(r.texts) > 0 && payload.Absent(r.structured) {
		output = output.With("text", r.text())
	}
	return payload.Encode(output)
}
