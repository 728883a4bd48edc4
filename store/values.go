package store

import (
	"database/sql/driver"
	"fmt"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/google/uuid"
)

// ID is a UUID, stored as 16 bytes. The zero ID means none, and is stored as NULL.
type ID uuid.UUID

// NewID returns a version 7 UUID. Those grow with time, which keeps indexes compact.
func NewID() ID { return ID(uuid.Must(uuid.NewV7())) }

// NewAgentID returns a version 4 UUID. Under mutual TLS, OpenLinker's JavaScript worker refuses an agent with any later version.
func NewAgentID() ID { return ID(uuid.New()) }

// ParseID reads the 36-character form of a UUID.
func ParseID(text string) (ID, bool) {
	if len(text) != 36 {
		return ID{}, false
	}
	id, err := uuid.Parse(text)
	return ID(id), err == nil
}

// Derive returns the stable id of a part of the record, such as its nth event,
// so that the part need not store one.
func (id ID) Derive(part string, n int) ID {
	return ID(uuid.NewSHA1(uuid.UUID(id), fmt.Appendf(nil, "%s/%d", part, n)))
}

// IsZero reports whether there is no id.
func (id ID) IsZero() bool { return id == ID{} }

func (id ID) String() string { return uuid.UUID(id).String() }

// MarshalText implements encoding.TextMarshaler.
func (id ID) MarshalText() ([]byte, error) { return uuid.UUID(id).MarshalText() }

// UnmarshalText implements encoding.TextUnmarshaler. Empty text is no id.
func (id *ID) UnmarshalText(text []byte) error {
	parsed, ok := ParseID(string(text))
	if !ok && len(text) > 0 {
		return fmt.Errorf("%.40q is not a UUID", text)
	}
	*id = parsed
	return nil
}

// Value implements driver.Valuer.
func (id ID) Value() (driver.Value, error) {
	if id.IsZero() {
		return nil, nil
	}
	return id[:], nil
}

// Scan implements sql.Scanner.
func (id *ID) Scan(src any) error { return (*uuid.UUID)(id).Scan(src) }

// Time is a moment, in microseconds since 1970. Zero means never.
type Time int64

// At converts a time.Time.
func At(t time.Time) Time { return Time(t.UnixMicro()) }

// Std converts to a time.Time in UTC.
func (t Time) Std() time.Time { return time.UnixMicro(int64(t)).UTC() }

// Month numbers the calendar month in UTC, such as 202701.
func (t Time) Month() int {
	year, month, _ := t.Std().Date()
	return year*100 + int(month)
}

// MarshalText implements encoding.TextMarshaler, with RFC 3339.
func (t Time) MarshalText() ([]byte, error) { return t.Std().MarshalText() }

// UnmarshalText implements encoding.TextUnmarshaler.
func (t *Time) UnmarshalText(text []byte) error {
	parsed, err := time.Parse(time.RFC3339, string(text))
	// An offset can push a time into a year that could not be written back.
	if year := parsed.UTC().Year(); err != nil || year < 0 || year > 9999 {
		return fmt.Errorf("%.40q is not a time like 2030-01-31T12:00:00Z", text)
	}
	// The first instant of 1970 would read as never.
	if *t = At(parsed); *t == 0 {
		*t = -1
	}
	return nil
}

// raw lets a payload be stored and scanned as the bytes that it is.
func raw(payload *jsontext.Value) *[]byte { return (*[]byte)(payload) }

// asJSON stores a structured field as JSON in one column.
type asJSON struct{ field any }

func (c asJSON) Value() (driver.Value, error) { return json.Marshal(c.field) }

func (c asJSON) Scan(src any) error {
	encoded, ok := src.([]byte)
	if !ok {
		return fmt.Errorf("a JSON column holds %T", src)
	}
	return json.Unmarshal(encoded, c.field)
}

// toDriverValues reduces args, in place, to the few types that every driver takes.
func toDriverValues(args []any) error {
	for i, arg := range args {
		value, err := driver.DefaultParameterConverter.ConvertValue(arg)
		if err != nil {
			return err
		}
		if text, ok := value.(string); ok && (strings.IndexByte(text, 0) >= 0 || !utf8.ValidString(text)) {
			return ErrBadText
		}
		args[i] = value
	}
	return nil
}
