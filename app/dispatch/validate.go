package dispatch

import (
	"cmp"
	"regexp"
	"slices"

	"patchbay/app/fault"
	"patchbay/app/payload"
	"patchbay/app/run"
	"patchbay/store"
)

// maxExact is the largest whole number that every client can hold.
const maxExact = 1<<53 - 1

func required(field string, id store.ID) error {
	if id.IsZero() {
		return fault.Invalid.New("%s is required, and must be a UUID other than nil", field)
	}
	return nil
}

func within[N int | int64](field string, value *N, least, most int64) error {
	if value == nil || int64(*value) < least || int64(*value) > most {
		return fault.Invalid.New("%s is required, and must be from %d to %d", field, least, most)
	}
	return nil
}

func rule(holds bool, message string) error {
	if !holds {
		return fault.Invalid.New("%s", message)
	}
	return nil
}

func (s SessionName) check() error {
	return cmp.Or(required("node_id", s.NodeID), required("agent_id", s.AgentID), required("runtime_session_id", s.SessionID),
		fault.Length("worker_id", s.WorkerID, 1, 200))
}

func (a About) check() error {
	return cmp.Or(required("run_id", a.Attempt.RunID), required("attempt_id", a.Attempt.AttemptID), required("lease_id", a.Attempt.LeaseID),
		within("fencing_token", &a.Attempt.Fence, 1, maxExact), a.Attempt.check())
}

func (l Load) check() error {
	return cmp.Or(within("capacity", l.Capacity, 0, MaxCapacity), within("inflight", l.Inflight, 0, MaxCapacity))
}

func checkFeatures(features []string) error {
	distinct := slices.Compact(slices.Sorted(slices.Values(features)))
	return rule(features != nil && len(distinct) == len(features) && len(features) <= 100 &&
		!slices.ContainsFunc(features, func(f string) bool { return f == "" || len(f) > 200 }),
		"features is required: at most 100 distinct names")
}

func missingFeature(features []string) string {
	for _, feature := range Features {
		if !slices.Contains(features, feature) {
			return feature
		}
	}
	return ""
}

// Outdated refuses a worker that speaks another contract.
func Outdated() error {
	return fault.Outdated.New("the worker speaks another contract than %s with the digest %s; upgrade it", ContractID, ContractDigest).
		WithCode("RUNTIME_CLIENT_UPGRADE_REQUIRED", nil)
}

func (h *Hello) check() error {
	err := cmp.Or(h.SessionName.check(), within("session_epoch", &h.Epoch, 1, maxExact), fault.Length("node_version", h.NodeVersion, 1, 100),
		within("capacity", h.Capacity, 0, MaxCapacity), checkFeatures(h.Features), fault.Length("contract_digest", h.ContractDigest, 1, 200))
	switch missing := missingFeature(h.Features); {
	case err != nil:
		return err
	case h.ContractDigest != ContractDigest:
		return Outdated()
	case missing != "":
		return fault.Outdated.New("the worker lacks the feature %s; upgrade it", missing).WithCode("RUNTIME_REQUIRED_FEATURE_MISSING", nil)
	}
	return nil
}

func (c *Close) check() error {
	return cmp.Or(c.SessionName.check(), within("session_epoch", &c.Epoch, 1, maxExact),
		fault.OneOf("status", c.Status, store.SessionOffline, store.SessionClosed), fault.Length("reason", c.Reason, 1, 200))
}

func (d *Drain) check() error {
	return cmp.Or(rule(d.Deadline != 0, "deadline_at is required"), fault.Length("reason_code", d.Reason, 1, 120),
		within("capacity", d.Capacity, 0, 0), d.Load.check())
}

func (r *Reject) check() error {
	return cmp.Or(r.About.check(), r.Load.check(), fault.OneOf("reason_code", r.Reason,
		"NODE_AT_CAPACITY", "NODE_DRAINING", "RUNTIME_CLIENT_UPGRADE_REQUIRED", "RUNTIME_REQUIRED_FEATURE_MISSING"))
}

func (r *Renew) check() error {
	return cmp.Or(r.About.check(), r.Load.check(), within("last_client_event_seq", r.LastEventSeq, 0, maxExact))
}

var eventTypePattern = regexp.MustCompile(`^[a-z][a-z0-9_]*(\.[a-z][a-z0-9_]*)+$`)

// CheckEventType refuses a type of event that a worker may not send.
func CheckEventType(eventType string) error {
	return rule(eventType == run.EventMessage || len(eventType) <= 120 && eventTypePattern.MatchString(eventType) && !run.IsReservedEvent(eventType),
		"event_type must be lower-case words with dots between them, such as build.step, and not one that only the server sends")
}

func (e *Event) check() error {
	return cmp.Or(e.About.check(), required("client_event_id", e.ID), within("client_event_seq", &e.Seq, 1, maxExact),
		CheckEventType(e.Type), rule(payload.IsObject(e.Payload), "payload is required, and must be an object"))
}

func (r *Result) check() error {
	err := cmp.Or(r.About.check(), required("result_id", r.ID), fault.OneOf("status", r.Status, store.Success, store.Failed),
		within("duration_ms", r.DurationMS, 0, 1<<31-1), within("final_client_event_seq", r.FinalEventSeq, 0, maxExact))
	switch {
	case r.Status == store.Success:
		return cmp.Or(err, rule(payload.IsObject(r.Output) && r.Error == nil, "a success has an output, which is an object, and no error"))
	case r.Error == nil || r.Output != nil:
		return cmp.Or(err, rule(false, "a failure has an error, and no output"))
	default:
		return cmp.Or(err, fault.Length("error_code", r.Error.Code, 1, 120), fault.Length("message", r.Error.Message, 1, 500))
	}
}

func (r *Resume) check() error {
	err := cmp.Or(r.SessionName.check(), rule(r.Attempts != nil, "attempts is required"), fault.Count("attempts", len(r.Attempts), MaxCapacity))
	seen := map[Identity]bool{}
	for _, spooled := range r.Attempts {
		named := spooled.Attempt.SessionName
		named.SessionID = r.SessionID
		err = cmp.Or(err, spooled.check(), rule(named == r.SessionName && !seen[spooled.Attempt], "each attempt must be this worker's, and be named once"))
		seen[spooled.Attempt] = true
	}
	return err
}

func (s *Spooled) check() error {
	err := cmp.Or(s.About.check(), within("last_acked_client_event_seq", s.LastAckedSeq, 0, maxExact),
		rule(s.PendingEvents != nil, "pending_client_event_ranges is required"),
		rule(s.PendingResultID.IsZero() == (s.FinalEventSeq == nil), "pending_result_id and final_client_event_seq go together"))
	if err != nil {
		return err
	}
	last := *s.LastAckedSeq
	for _, pending := range s.PendingEvents {
		if pending.Start <= last || pending.End < pending.Start {
			return rule(false, "pending_client_event_ranges must ascend from above last_acked_client_event_seq, without overlap")
		}
		last = pending.End
	}
	return rule(s.FinalEventSeq == nil || *s.FinalEventSeq >= last, "final_client_event_seq is below an event's number")
}

func (c *CancelAck) check() error {
	failed := c.State == store.CancelUnsupported || c.State == store.CancelFailed
	return cmp.Or(c.About.check(), required("cancellation_id", c.ID), fault.Length("error_code", c.ErrorCode, 0, 120),
		fault.OneOf("cancel_state", c.State, store.CancelDelivered, store.CancelStopping, store.CancelStopped, store.CancelUnsupported, store.CancelFailed),
		rule(failed == (c.ErrorCode != ""), "error_code goes with unsupported and failed, and only with them"))
}
