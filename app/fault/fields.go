package fault

import (
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// These rules for a field each return an Invalid error that names it and its limit.
// Chain them with cmp.Or to report the first that is broken.

// Length checks the number of characters in text.
func Length(field, text string, least, most int) error {
	switch n := utf8.RuneCountInString(text); {
	case n == 0 && least > 0:
		return Invalid.New("%s is required", field)
	case n < least:
		return Invalid.New("%s must have at least %d characters", field, least)
	case n > most:
		return Invalid.New("%s may have at most %d characters, and has %d", field, most, n)
	}
	return nil
}

// Line is Length for text that goes in a header, or in a list.
func Line(field, text string, least, most int) error {
	if strings.ContainsFunc(text, unicode.IsControl) {
		return Invalid.New("%s must be one line, without control characters", field)
	}
	return Length(field, text, least, most)
}

// Range checks a number.
func Range(field string, value, least, most int) error {
	if value < least || value > most {
		return Invalid.New("%s must be from %d to %d, not %d", field, least, most, value)
	}
	return nil
}

// Count checks the number of items in a list.
func Count(field string, items, most int) error {
	if items > most {
		return Invalid.New("%s may have at most %d items, and has %d", field, most, items)
	}
	return nil
}

// OneOf checks that value is among those allowed.
func OneOf(field, value string, allowed ...string) error {
	if !slices.Contains(allowed, value) {
		return Invalid.New("%s must be one of %s, not %.40q", field, strings.Join(allowed, ", "), value)
	}
	return nil
}
