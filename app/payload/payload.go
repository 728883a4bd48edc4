// Package payload handles the JSON that passes through Patchbay. It stays as bytes
// throughout, so that no number is rounded and no string is changed.
package payload

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"iter"
	"reflect"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// MaxDepth is how deeply a JSON document that we receive may nest.
const MaxDepth = 128

// Payloads were checked as they came in, and go out with their strings as they were.
// Our own strings, such as an error that quotes a reply, may need mending.
var verbatim = json.JoinOptions(
	jsontext.AllowDuplicateNames(true), jsontext.PreserveRawStrings(true), jsontext.AllowInvalidUTF8(true), json.Deterministic(true))

// Lenient reads JSON that holds payloads. They are passed on as they came, so they may be less than strict.
var Lenient = json.JoinOptions(jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))

// Encode returns value as JSON. It panics if value's type has no JSON form, or if
// it holds a payload that was never checked: both are bugs in the caller.
func Encode(value any) jsontext.Value {
	encoded, err := json.Marshal(value, verbatim)
	if err != nil {
		panic(err)
	}
	return encoded
}

// EncodeTo is Encode into a buffer.
func EncodeTo(buffer *bytes.Buffer, value any) {
	if err := json.MarshalWrite(buffer, value, verbatim); err != nil {
		panic(err)
	}
}

// ErrNull is for an option of Decode to refuse a null with.
var ErrNull = errors.New("must be left out, not null")

// Trim removes the byte order mark and the white space that may surround a document.
func Trim(data []byte) []byte {
	return bytes.TrimRight(bytes.TrimLeft(data, "\ufeff \t\r\n"), " \t\r\n")
}

// Decode reads JSON from outside. Its error names the place and the cause.
func Decode(data []byte, into any, options ...json.Options) error {
	if tooDeep(data) {
		return fmt.Errorf("the JSON nests deeper than the limit of %d levels", MaxDepth)
	}
	err := json.Unmarshal(data, into, options...)
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		if errors.Is(err, io.ErrUnexpectedEOF) {
			return errors.New("the JSON ends too soon")
		}
		return fmt.Errorf("invalid JSON at byte %d%s: %w", syntax.ByteOffset, prefixed(", in ", fieldName(syntax.JSONPointer)), syntax.Err)
	}
	if meaning, ok := errors.AsType[*json.SemanticError](err); ok {
		return explain(meaning)
	}
	return err
}

func explain(err *json.SemanticError) error {
	field := fieldName(err.JSONPointer)
	if field == "" {
		field = "the JSON"
	}
	if errors.Is(err, json.ErrUnknownName) {
		return fmt.Errorf("%s is not a known field", field)
	}
	if errors.Is(err, ErrNull) {
		return fmt.Errorf("%s %w", field, ErrNull)
	}
	wanted := jsonTypeOf(err.GoType)
	if err.Err != nil && wanted == "a string" {
		return fmt.Errorf("%s: %w", field, err.Err)
	}
	return fmt.Errorf("%s must be %s", field, wanted)
}

func jsonTypeOf(goType reflect.Type) string {
	if goType == nil || goType == reflect.TypeFor[Object]() {
		return "an object"
	}
	if _, isText := reflect.PointerTo(goType).MethodByName("UnmarshalText"); isText {
		return "a string"
	}
	switch goType.Kind() {
	case reflect.String:
		return "a string"
	case reflect.Bool:
		return "true or false"
	case reflect.Float64:
		return "a number"
	case reflect.Slice:
		return "a list"
	case reflect.Struct, reflect.Map:
		return "an object"
	default:
		return "a whole number of ordinary size"
	}
}

func fieldName(pointer jsontext.Pointer) string {
	return Clip(strings.ReplaceAll(strings.TrimPrefix(string(pointer), "/"), "/", "."), 200)
}

func prefixed(prefix, text string) string {
	if text == "" {
		return ""
	}
	return prefix + text
}

func tooDeep(data []byte) bool {
	// Counting brackets is far quicker than parsing, and nearly always settles it.
	if bytes.Count(data, []byte("{"))+bytes.Count(data, []byte("[")) <= MaxDepth {
		return false
	}
	decoder := tokens(data)
	for decoder.StackDepth() <= MaxDepth {
		if _, err := decoder.ReadToken(); err != nil {
			return false
		}
	}
	return true
}

// HasMoreTokens reports whether a checked value has more names, values and brackets than limit.
func HasMoreTokens(value jsontext.Value, limit int) bool {
	if len(value) <= limit {
		return false
	}
	decoder := tokens(value)
	for range limit + 1 {
		if _, err := decoder.ReadToken(); err != nil {
			return false
		}
	}
	return true
}

func tokens(data []byte) *jsontext.Decoder {
	return jsontext.NewDecoder(bytes.NewBuffer(data), Lenient)
}

// Absent reports whether a field was left out, or was null.
func Absent(value jsontext.Value) bool { return len(value) == 0 || value.Kind() == 'n' }

// IsObject reports whether value is a JSON object.
func IsObject(value jsontext.Value) bool { return value.Kind() == '{' }

// String returns the text of a JSON string.
func String(value jsontext.Value) (text string, ok bool) {
	if value.Kind() != '"' {
		return "", false
	}
	unquoted, _ := jsontext.AppendUnquote(nil, value) // half a surrogate pair becomes U+FFFD
	return string(unquoted), true
}

// Elements yields the items of a checked value, as parts of it. Anything but a list has none.
func Elements(value jsontext.Value) iter.Seq[jsontext.Value] {
	return func(yield func(jsontext.Value) bool) {
		if value.Kind() != '[' {
			return
		}
		decoder := tokens(value)
		for _, err := decoder.ReadToken(); err == nil && decoder.PeekKind() != ']'; {
			var item jsontext.Value
			item, err = decoder.ReadValue()
			if end := int(decoder.InputOffset()); err == nil && !yield(value[end-len(item):end:end]) {
				return
			}
		}
	}
}

// CountElements returns how many items Elements would yield.
func CountElements(value jsontext.Value) (count int) {
	for range Elements(value) {
		count++
	}
	return count
}

// Text returns {"text": text}, the form in which plain text goes into and out of runs.
func Text(text string) jsontext.Value {
	return Encode(struct {
		Text string `json:"text"`
	}{text})
}

// Clip makes outside text fit to store: valid UTF-8, without NUL, and at most so many characters.
func Clip(text string, characters int) string {
	if len(text) > characters*utf8.UTFMax {
		text = text[:characters*utf8.UTFMax]
	}
	runes := []rune(text)
	return strings.ReplaceAll(string(runes[:min(len(runes), characters)]), "\x00", "\ufffd")
}

// SpellOut escapes, as JSON would, whatever is invisible or would move the text around it. JSON keeps its meaning.
func SpellOut(text string) string {
	var shown strings.Builder
	for _, r := range text {
		if unicode.IsPrint(r) && !unicode.In(r, unicode.Variation_Selector, unicode.Other_Default_Ignorable_Code_Point) {
			shown.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&shown, `\u%04x`, unit)
		}
	}
	return shown.String()
}
