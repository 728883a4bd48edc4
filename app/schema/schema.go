// Package schema checks payloads against the JSON Schemas that agents publish.
package schema

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/santhosh-tekuri/jsonschema/v6"

	"patchbay/app/fault"
	"patchbay/app/payload"
)

const (
	maxSchemaBytes = 256 << 10
	// maxNumberDigits bounds both a number's length and its exponent. Numbers are
	// compared exactly, and 1e999999 would take a million digits.
	maxNumberDigits = 1000
	// maxSteps bounds the subschemas that one check applies. Without it, a few lines of $ref
	// can take for ever, and a long list of wrong items gigabytes of errors.
	maxSteps = 300_000
	// maxValues bounds the memory of the decoded document.
	maxValues = 1_000_000
	location  = "schema://agent/root"
)

// Schema is a compiled JSON Schema whose root is an object. A nil Schema allows anything.
type Schema struct {
	root *jsonschema.Schema

	mu        sync.Mutex // held during a check
	stepsLeft int
}

// Compile reads a schema, of draft 2020-12 unless it says otherwise. It follows no outside reference.
func Compile(field string, text jsontext.Value) (*Schema, error) {
	return CompileWithin(field, text, maxSchemaBytes)
}

// CompileWithin is Compile with another limit on the schema's size.
func CompileWithin(field string, text jsontext.Value, maxBytes int) (*Schema, error) {
	if !payload.IsObject(text) {
		return nil, fault.Invalid.New(`%s is required, and must be a JSON Schema such as {"type": "object"}`, field)
	}
	if len(text) > maxBytes {
		return nil, fault.Invalid.New("%s may have at most %d bytes, and has %d", field, maxBytes, len(text))
	}
	s, err := compile(text)
	if err != nil {
		return nil, fault.Invalid.New("%s is not a usable JSON Schema: %s", field, payload.Clip(strings.Join(strings.Fields(err.Error()), " "), 500))
	}
	if s.root.Types == nil || !slices.Contains(s.root.Types.ToStrings(), "object") {
		return nil, fault.Invalid.New(`%s must have "type": "object" at its root`, field)
	}
	return s, nil
}

func compile(text jsontext.Value) (*Schema, error) {
	document, err := decode(text)
	if err != nil {
		return nil, err
	}
	compiler := jsonschema.NewCompiler()
	compiler.UseLoader(noLoader{})
	// A vocabulary is the library's only way to visit every subschema.
	var subschemas []*jsonschema.Schema
	compiler.AssertVocabs()
	compiler.RegisterVocabulary(&jsonschema.Vocabulary{
		URL: "schema://patchbay/steps",
		Compile: func(at *jsonschema.CompilerContext, _ map[string]any) (jsonschema.SchemaExt, error) {
			subschemas = append(subschemas, at.Enqueue(nil))
			return nil, nil
		},
	})
	if err := compiler.AddResource(location, document); err != nil {
		return nil, err
	}
	s := &Schema{}
	if s.root, err = compiler.Compile(location); err != nil {
		return nil, err
	}
	for _, subschema := range subschemas {
		s.countSteps(subschema)
	}
	return s, nil
}

type noLoader struct{}

func (noLoader) Load(string) (any, error) {
	return nil, errors.New("a $ref must point inside the schema; put the target in $defs")
}

// outOfSteps is thrown through the validator, which has no other way to be stopped.
type outOfSteps struct{}

// countSteps hooks the format check, which runs before a subschema applies any other.
func (s *Schema) countSteps(subschema *jsonschema.Schema) {
	format := jsonschema.Format{Validate: func(any) error { return nil }}
	if subschema.Format != nil {
		format = *subschema.Format
	}
	subschema.Format = &jsonschema.Format{Name: format.Name, Validate: func(value any) error {
		if s.stepsLeft--; s.stepsLeft < 0 {
			panic(outOfSteps{})
		}
		return format.Validate(value)
	}}
}

func decode(text jsontext.Value) (any, error) {
	if payload.HasMoreTokens(text, maxValues) {
		return nil, fmt.Errorf("it holds more than the limit of %d names and values", maxValues)
	}
	for _, number := range payload.Numbers(text) {
		_, power, _ := strings.Cut(strings.ToLower(number), "e")
		// Atoi gives 0 for no exponent, and its extreme for a huge one.
		if exponent, _ := strconv.Atoi(power); len(number) > maxNumberDigits || exponent > maxNumberDigits || exponent < -maxNumberDigits {
			return nil, fmt.Errorf("it holds a number past the limit of %d digits", maxNumberDigits)
		}
	}
	return jsonschema.UnmarshalJSON(bytes.NewReader(text))
}

// Check returns the first way in which a value, called name, breaks the schema, or nil.
func (s *Schema) Check(name string, value jsontext.Value) (mismatch *Mismatch) {
	if s == nil {
		return nil
	}
	document, err := decode(value)
	if err != nil {
		return &Mismatch{Path: name, Reason: "too_complex", problem: "cannot be checked: " + err.Error()}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stepsLeft = maxSteps
	defer func() {
		if s.stepsLeft < 0 && recover() != nil {
			mismatch = &Mismatch{Path: name, Reason: "too_complex",
				problem: fmt.Sprintf("cannot be checked within the limit of %d steps; send less, or simplify the schema", maxSteps)}
		}
	}()
	if failure, failed := errors.AsType[*jsonschema.ValidationError](s.root.Validate(document)); failed {
		return firstMismatch(name, document, failure)
	}
	return nil
}

// AllowsMember reports whether the root may have a member of this name.
func (s *Schema) AllowsMember(name string) bool {
	if s == nil {
		return true
	}
	return s.NamesMember(name) || s.root.AdditionalProperties != false
}

// NamesMember reports whether the root lists a member of this name.
func (s *Schema) NamesMember(name string) bool { return s != nil && s.root.Properties[name] != nil }
