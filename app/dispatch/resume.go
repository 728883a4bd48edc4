package dispatch

import (
	"cmp"
	"context"

	"patchbay/app/fault"
)

// Resume decides, in order, about each attempt that a worker has on disk.
func (d *Dispatcher) Resume(ctx context.Context, link *Link, resume *Resume) ([]*Decision, error) {
	if err := cmp.Or(resume.check(), link.check()); err != nil {
		return nil, err
	}
	if len(resume.Attempts) == 0 && link.transport == WebSocket { // it would get no reply
		return nil, rule(false, "attempts must not be empty")
	}
	if resume.SessionName != link.name {
		return nil, identityMismatch()
	}
	decisions := make([]*Decision, len(resume.Attempts))
	for i, spooled := range resume.Attempts {
		decisions[i] = &Decision{About: spooled.About, Decision: Revoked, Actions: []string{"stop_execution", "clear_spool"}}
		if err := d.decide(ctx, link, spooled, decisions[i]); err != nil {
			return nil, err
		}
	}
	return decisions, nil
}

// decide changes the decision, unless the worker is to give the attempt up.
func (d *Dispatcher) decide(ctx context.Context, link *Link, spooled Spooled, decision *Decision) error {
	a, hasResult := spooled.Attempt, !spooled.PendingResultID.IsZero()
	j, err := d.lock(ctx, a.AgentID, a.RunID)
	if fault.Conflict.Is(err) {
		return nil
	}
	if err != nil {
		return err
	}
	defer j.mu.Unlock()
	attempt := j.named(a)
	switch {
	case attempt == nil:
		return nil
	case hasResult && attempt.ResultID == spooled.PendingResultID:
		decision.Decision, decision.Actions = AlreadyAcked, []string{"clear_spool"}
		return nil
	case hasResult && !attempt.ResultID.IsZero():
		return conflict(CodeResultConflict, "an attempt has another result than its pending_result_id")
	}

	d.mu.Lock()
	defer d.mu.Unlock()
	switch h, _ := d.executing(j, a); {
	case h == nil:
	case a.SessionID == link.name.SessionID:
		decision.Decision, decision.Actions = Continue, []string{Continue, "upload_events", "upload_result"}
		decision.LeaseExpiresAt = d.wallTime(h.expires)
	case hasResult || len(spooled.PendingEvents) > 0:
		decision.Decision, decision.Actions = UploadOnly, nil
		if len(spooled.PendingEvents) > 0 {
			decision.Actions = append(decision.Actions, "upload_events")
		}
		if hasResult {
			decision.Actions = append(decision.Actions, "upload_result")
		}
	default: // its handler died with the old process, so the lease need not be waited out
		h.expires = d.Clock.Now()
		d.schedule(j)
	}
	return nil
}
