package dispatch

import (
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"patchbay/store"
)

// The contract that this package speaks.
const (
	ContractID      = "openlinker.runtime.v2"
	ContractDigest  = "4be9b2fe09eeedf0e37119075134064be88f93b301c502cdfa21a6cb978c6481"
	ProtocolVersion = 2
	MaxMessageBytes = 4 << 20
	MaxCapacity     = 1024
)

// Features are those that every worker must have.
var Features = []string{
	"lease_fence", "assignment_confirm", "renew", "resume", "event_ack", "result_ack", "cancel", "persistent_spool", "session_drain",
}

// FeatureAtMostOnce is Patchbay's own. A worker with it gets one attempt at a run, unless the agent asks for more.
const FeatureAtMostOnce = "patchbay.at_most_once"

// The transports.
const (
	WebSocket = "websocket"
	LongPoll  = "long_poll"
)

// The protocol's times.
const (
	OfferTTL       = 30 * time.Second
	LeaseTTL       = 60 * time.Second
	CancelPatience = 30 * time.Second
	Heartbeat      = 20 * time.Second
	StaleAfter     = 45 * time.Second
	MaxWait        = 30 * time.Second
)

// In what workers send, a required number that may be 0 is a pointer, so that a missing one shows.

// SessionName names a session.
type SessionName struct {
	NodeID    store.ID `json:"node_id"`
	AgentID   store.ID `json:"agent_id"`
	WorkerID  string   `json:"worker_id"`
	SessionID store.ID `json:"runtime_session_id"`
}

// Identity names an attempt. It is fixed at the offer, and echoed ever after, even by a later session.
type Identity struct {
	RunID     store.ID `json:"run_id"`
	AttemptID store.ID `json:"attempt_id"`
	LeaseID   store.ID `json:"lease_id"`
	Fence     int64    `json:"fencing_token"`
	SessionName
}

// About starts every message about one attempt. Alone, it accepts an offer.
type About struct {
	Attempt Identity `json:"attempt_identity"`
}

// Identity returns the attempt that the message is about.
func (a About) Identity() Identity { return a.Attempt }

// Load is a worker's own count of its slots. It is checked, and otherwise ignored.
type Load struct {
	Capacity *int `json:"capacity"`
	Inflight *int `json:"inflight"`
}

// Hello starts or renews a session.
type Hello struct {
	SessionName
	Epoch          int64    `json:"session_epoch"`
	NodeVersion    string   `json:"node_version"`
	Capacity       *int     `json:"capacity"`
	Features       []string `json:"features"`
	ContractDigest string   `json:"contract_digest"`
}

// Ready answers a Hello.
type Ready struct {
	InstanceID      store.ID   `json:"core_instance_id"`
	AttachmentID    store.ID   `json:"attachment_id"`
	Features        []string   `json:"features"`
	OfferTTLSeconds int        `json:"offer_ttl_seconds"`
	LeaseTTLSeconds int        `json:"lease_ttl_seconds"`
	Now             store.Time `json:"database_time"`
}

// Close ends an attachment, or with the status closed, the session.
type Close struct {
	SessionName
	Epoch  int64  `json:"session_epoch"`
	Status string `json:"status"`
	Reason string `json:"reason"`
}

// Drain asks for no more work. It is also the answer, which counts the slots still held.
type Drain struct {
	Deadline store.Time `json:"deadline_at"`
	Reason   string     `json:"reason_code"`
	Load
}

// Claim asks for an offer, over long poll.
type Claim struct {
	SessionID store.ID `json:"runtime_session_id"`
	Load
}

// Offer asks a worker to take a run.
type Offer struct {
	About
	Number          int64          `json:"offer_no"`
	ExpiresAt       store.Time     `json:"offer_expires_at"`
	AttemptDeadline store.Time     `json:"attempt_deadline_at"`
	RunDeadline     store.Time     `json:"run_deadline_at"`
	Input           jsontext.Value `json:"input"`
	Metadata        jsontext.Value `json:"metadata,omitzero"`
	Authority
}

// Authority lets an attempt delegate.
type Authority struct {
	Envelope string `json:"node_envelope"`
	Token    string `json:"agent_invocation_token"`
}

// Confirmed lets the worker start.
type Confirmed struct {
	About
	Number         int        `json:"attempt_no"`
	LeaseExpiresAt store.Time `json:"lease_expires_at"`
}

// Reject declines an offer.
type Reject struct {
	About
	Reason string `json:"reason_code"`
	Load
}

// Rejected answers a Reject.
type Rejected struct {
	About
	Outcome  string `json:"outcome"`
	Dispatch string `json:"dispatch_state"`
}

// Renew extends a lease.
type Renew struct {
	About
	LastEventSeq *int64 `json:"last_client_event_seq"`
	Load
}

// Renewed answers a Renew.
type Renewed struct {
	About
	LeaseExpiresAt store.Time `json:"lease_expires_at"`
}

// EventName is a worker's names for an event: an id, and its place in the attempt, from 1.
type EventName struct {
	ID  store.ID `json:"client_event_id"`
	Seq int64    `json:"client_event_seq"`
}

// Event is one for the run's log.
type Event struct {
	About
	EventName
	Type    string         `json:"event_type"`
	Payload jsontext.Value `json:"payload"`
}

// EventAck says that an event is on disk.
type EventAck struct {
	EventName
	Sequence int  `json:"sequence"`
	Replayed bool `json:"replayed"`
}

// Result ends an attempt.
type Result struct {
	About
	ResultContent
}

// ResultContent is all of a result but whose it is.
type ResultContent struct {
	ID            store.ID       `json:"result_id"`
	Status        string         `json:"status"`
	DurationMS    *int64         `json:"duration_ms"`
	FinalEventSeq *int64         `json:"final_client_event_seq"`
	Output        jsontext.Value `json:"output,omitzero"`
	Error         *ResultError   `json:"error,omitzero"`
}

// ResultError is why an attempt failed.
type ResultError struct {
	Code      string `json:"error_code"`
	Message   string `json:"message"`
	Retryable bool   `json:"retryable_hint,omitzero"`
}

// ResultAck says that a result is on disk, and how the run now stands.
type ResultAck struct {
	ID             store.ID   `json:"result_id"`
	Classification string     `json:"classification"`
	Status         string     `json:"run_status"`
	Dispatch       string     `json:"dispatch_state"`
	Replayed       bool       `json:"replayed"`
	NextAttemptAt  store.Time `json:"next_attempt_at,omitzero"`
}

// Resume asks what to do about the attempts that a worker has on disk.
type Resume struct {
	SessionName
	Attempts []Spooled `json:"attempts"`
}

// Spooled is an attempt with what the worker has yet to send.
type Spooled struct {
	About
	LastAckedSeq    *int64   `json:"last_acked_client_event_seq"`
	PendingEvents   []Range  `json:"pending_client_event_ranges"`
	PendingResultID store.ID `json:"pending_result_id,omitzero"`
	FinalEventSeq   *int64   `json:"final_client_event_seq,omitzero"`
}

// Range is a run of event numbers, ends included.
type Range struct {
	Start int64 `json:"start"`
	End   int64 `json:"end"`
}

// The decisions about a resumed attempt.
const (
	Continue     = "continue_execution"
	UploadOnly   = "upload_spool_only"
	AlreadyAcked = "result_already_acked"
	Revoked      = "lease_revoked"
)

// Decision answers for one resumed attempt.
type Decision struct {
	About
	Decision       string     `json:"decision"`
	Actions        []string   `json:"allowed_actions"`
	LeaseExpiresAt store.Time `json:"lease_expires_at,omitzero"`
}

// Cancel tells a worker to stop an attempt whose run has ended.
type Cancel struct {
	ID store.ID `json:"cancellation_id"`
	About
	Reason   string     `json:"reason_code"`
	Deadline store.Time `json:"deadline_at"`
}

// CancelAck reports how far the stopping has come.
type CancelAck struct {
	ID store.ID `json:"cancellation_id"`
	About
	State     string `json:"cancel_state"`
	ErrorCode string `json:"error_code,omitzero"`
}

// CancelState answers a CancelAck.
type CancelState struct {
	ID        store.ID   `json:"cancellation_id"`
	State     string     `json:"cancel_state"`
	UpdatedAt store.Time `json:"updated_at"`
	ErrorCode string     `json:"error_code,omitzero"`
}
