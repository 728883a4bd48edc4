package deployment

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"patchbay/app/payload"
	"patchbay/app/schema"
)

// CompileSchema compiles an agent's output schema.
func CompileSchema(text jsontext.Value) (*schema.Schema, error) {
	return schema.CompileWithin("the schema", text, maxSchemaBytes)
}

func readSchema(text string) (value jsontext.Value, err error) {
	if err := payload.Decode([]byte(text), &value); err != nil {
		return nil, err
	}
	_, err = CompileSchema(value)
	return payload.Encode(value), cmp.Or(checkPortable(value, ""), err)
}

// checkPortable refuses what many model servers cannot hold a reply to.
func checkPortable(value jsontext.Value, at string) error {
	node := payload.Open(value)
	for _, keyword := range []string{"$ref", "allOf", "anyOf", "oneOf", "not"} {
		if node.Get(keyword) != nil {
			return fmt.Errorf("%s/%s is not supported in an output schema", at, keyword)
		}
	}
	if node.Get("type").Kind() == '[' || node.FirstText("type") == "null" {
		return fmt.Errorf("%s/type must be one type, and not null", at)
	}
	for choice := range payload.Elements(node.Get("enum")) {
		if choice.Kind() != '"' {
			return fmt.Errorf("%s/enum may hold only strings", at)
		}
	}
	for _, property := range payload.Open(node.Get("properties")) {
		if err := checkPortable(property.Value, at+"/properties/"+property.Name); err != nil {
			return err
		}
	}
	if items := node.Get("items"); items != nil {
		return checkPortable(items, at+"/items")
	}
	return nil
}

func checkPointer(schema jsontext.Value, pointer string) error {
	if !strings.HasPrefix(pointer, "/") || pointer == "/" || !jsontext.Pointer(pointer).IsValid() {
		return fmt.Errorf("output.textPointer must be a JSON pointer like /reply/text, not %.200q", pointer)
	}
	node := payload.Open(schema)
	for token := range jsontext.Pointer(pointer).Tokens() {
		next := payload.Open(node.Get("properties")).Get(token)
		if _, err := strconv.ParseUint(token, 10, 31); next == nil && err == nil {
			next = node.Get("items")
		}
		if next == nil {
			next = node.Get("additionalProperties")
		}
		node = payload.Open(next)
	}
	if kind := node.FirstText("type"); kind != "string" && (kind != "" || node.Get("enum") == nil) {
		return fmt.Errorf("output.textPointer: %.200q must lead to a string in the schema, and leads to %s", pointer, cmp.Or(kind, "nothing with a type"))
	}
	return nil
}

// TextOf returns the text that the agent's pointer leads to in an output, or "".
func (a *Agent) TextOf(output jsontext.Value) string {
	for token := range jsontext.Pointer(a.TextPointer).Tokens() {
		next, index := payload.Open(output).Get(token), 0
		for item := range payload.Elements(output) {
			if strconv.Itoa(index) == token {
				next = item
			}
			index++
		}
		output = next
	}
	text, _ := payload.String(output)
	return strings.TrimSpace(text)
}
