// Package fault holds the errors that callers are shown. Each surface maps a Kind
// onto its own protocol.
package fault

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"time"

	"patchbay/store"
)

// Kind says whose fault an error is. Its value is the error's default code.
type Kind string

// The kinds.
const (
	BadRequest   Kind = "BAD_REQUEST"
	Unauthorized Kind = "UNAUTHORIZED"
	Forbidden    Kind = "FORBIDDEN"
	NotFound     Kind = "NOT_FOUND"
	WrongMethod  Kind = "METHOD_NOT_ALLOWED"
	Conflict     Kind = "CONFLICT"
	TooLarge     Kind = "PAYLOAD_TOO_LARGE"
	Invalid      Kind = "VALIDATION_FAILED"
	Outdated     Kind = "UPGRADE_REQUIRED"
	RateLimited  Kind = "RATE_LIMITED"
	Internal     Kind = "INTERNAL_ERROR"
	Unavailable  Kind = "SERVICE_UNAVAILABLE"
)

// Error is a refusal that is safe to show to the caller.
type Error struct {
	Kind    Kind           `json:"-"`
	Code    string         `json:"code"`
	Message string         `json:"message"`
	Details map[string]any `json:"details,omitempty"`
	// RetryAfter, if set, is when trying again may succeed.
	RetryAfter time.Duration `json:"-"`
}

func (e *Error) Error() string { return e.Message }

// New returns an error of this kind. Its message should say what to do next.
func (k Kind) New(format string, args ...any) *Error {
	e := &Error{Kind: k, Code: string(k), Message: fmt.Sprintf(format, args...)}
	if k == Unavailable {
		e.RetryAfter = time.Second
	}
	return e
}

// WithCode sets a more exact code than the kind's, and its details, which may be nil.
func (e *Error) WithCode(code string, details map[string]any) *Error {
	e.Code, e.Details = code, details
	return e
}

// Is reports whether err would be shown as this kind.
func (k Kind) Is(err error) bool { return err != nil && From(err).Kind == k }

// From returns what the caller may be told about any error.
func From(err error) *Error {
	if known, ok := errors.AsType[*Error](err); ok {
		return known
	}
	switch {
	case errors.Is(err, store.ErrNotFound):
		return NotFound.New("not found")
	case errors.Is(err, store.ErrBadText):
		return BadRequest.New("%v", store.ErrBadText)
	case errors.Is(err, store.ErrOverloaded):
		return Unavailable.New("the server is overloaded; try again shortly")
	case errors.Is(err, store.ErrUnavailable):
		return Unavailable.New("the database is unavailable; try again shortly, and see the server's log if it lasts")
	case errors.Is(err, context.Canceled), errors.Is(err, context.DeadlineExceeded):
		return Unavailable.New("the request was interrupted; try again")
	default:
		return Internal.New("something went wrong in the server; its log has the cause")
	}
}

// Missing names what was looked for if err is store.ErrNotFound, and otherwise returns err.
func Missing(err error, what string) error {
	if errors.Is(err, store.ErrNotFound) {
		return NotFound.New("no such %s", what)
	}
	return err
}

// Declared refuses a change to something that the config file declares.
func Declared(what string) error {
	return Forbidden.New("this %s is declared in the server's config file; change it there, then `patchbay reload`", what)
}

// Recover turns a panic into the error of the function that defers it.
func Recover(err *error) {
	if bug := recover(); bug != nil {
		*err = fmt.Errorf("panic: %v\n%s", bug, debug.Stack())
	}
}
