package dispatch

import "patchbay/app/fault"

// The codes that tell a worker to give an attempt up.
const (
	CodeStaleLease      = "STALE_LEASE"
	CodeLeaseExpired    = "LEASE_EXPIRED"
	CodeAlreadyEnded    = "RUN_ALREADY_TERMINAL"
	CodeCancelRequested = "RUN_CANCEL_REQUESTED"
)

// The other codes of a conflict.
const (
	CodeSessionConflict  = "RUNTIME_SESSION_CONFLICT"
	CodeIdentityMismatch = "LEASE_IDENTITY_MISMATCH"
	CodeEventConflict    = "EVENT_ID_CONFLICT"
	CodeResultConflict   = "RESULT_ID_CONFLICT"
	CodeEventsMissing    = "EVENTS_MISSING"
)

// MissingRanges is the key, in the details of an EVENTS_MISSING error, of a []Range.
const MissingRanges = "missing_event_ranges"

func conflict(code, message string) *fault.Error {
	return fault.Conflict.New("%s", message).WithCode(code, nil)
}

func staleLease() error   { return conflict(CodeStaleLease, "that is not the run's live attempt") }
func leaseExpired() error { return conflict(CodeLeaseExpired, "the attempt has run out of time") }
func alreadyEnded() error { return conflict(CodeAlreadyEnded, "the run has ended") }

func identityMismatch() error {
	return conflict(CodeIdentityMismatch, "the message names another node, agent, worker or session than its sender's")
}

func superseded() error {
	return conflict(CodeSessionConflict, "the worker has attached again since; is another process using the same worker id?")
}

func shuttingDown() error {
	return fault.Unavailable.New("the server is shutting down; connect again shortly")
}
