package payload

import (
	"errors"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// Member is one name and value of an object.
type Member struct {
	Name  string
	Value jsontext.Value
}

// Object is a JSON object, opened one level, with its members in order.
type Object []Member

// Open returns the members of a checked value, as parts of it. Anything but an object has none.
func Open(value jsontext.Value) Object {
	parts := opener{source: value}
	if !IsObject(value) || json.Unmarshal(value, &parts, verbatim) != nil {
		return nil
	}
	return parts.object
}

// opener reads an object whose bytes will not change, and so need no copy.
type opener struct {
	source jsontext.Value
	object Object
}

// UnmarshalJSONFrom implements json.UnmarshalerFrom.
func (o *opener) UnmarshalJSONFrom(decoder *jsontext.Decoder) error {
	return o.object.read(decoder, func(value jsontext.Value) jsontext.Value {
		end := int(decoder.InputOffset())
		return o.source[end-len(value) : end : end]
	})
}

// Get returns the value of a member, or nil.
func (o Object) Get(name string) jsontext.Value {
	for _, member := range o {
		if member.Name == name {
			return member.Value
		}
	}
	return nil
}

// FirstText returns the first of the named members that is a string and not blank.
func (o Object) FirstText(names ...string) string {
	for _, name := range names {
		if text, ok := String(o.Get(name)); ok && strings.TrimSpace(text) != "" {
			return text
		}
	}
	return ""
}

// Without returns the object less the named members. It reuses o's storage.
func (o Object) Without(names ...string) Object {
	return slices.DeleteFunc(o, func(member Member) bool { return slices.Contains(names, member.Name) })
}

// With returns the object with a member set to value. It reuses o's storage.
func (o Object) With(name string, value any) Object {
	return append(o.Without(name), Member{name, Encode(value)})
}

// MarshalJSONTo implements json.MarshalerTo.
func (o Object) MarshalJSONTo(encoder *jsontext.Encoder) error {
	err := encoder.WriteToken(jsontext.BeginObject)
	for _, member := range o {
		err = errors.Join(err, encoder.WriteToken(jsontext.String(member.Name)), encoder.WriteValue(member.Value))
	}
	return errors.Join(err, encoder.WriteToken(jsontext.EndObject))
}

// UnmarshalJSONFrom implements json.UnmarshalerFrom.
func (o *Object) UnmarshalJSONFrom(decoder *jsontext.Decoder) error {
	return o.read(decoder, jsontext.Value.Clone)
}

func (o *Object) read(decoder *jsontext.Decoder, keep func(jsontext.Value) jsontext.Value) error {
	opening, err := decoder.ReadToken()
	if err != nil {
		return err
	}
	if opening.Kind() != '{' {
		return errors.New("not an object")
	}
	for decoder.PeekKind() != '}' {
		name, err := decoder.ReadToken()
		if err != nil {
			return err
		}
		member := Member{Name: name.String()}
		value, err := decoder.ReadValue()
		if err != nil {
			return err
		}
		member.Value = keep(value)
		*o = append(*o, member)
	}
	_, err = decoder.ReadToken()
	return err
}
