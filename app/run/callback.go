package run

import (
	"context"

	"patchbay/app/access"
	"patchbay/app/fault"
	"patchbay/store"
)

// Callback asks for a run's events to be posted to a URL.
type Callback struct {
	URL string
	// Secret signs them. Without one, one is made.
	Secret     string
	EventTypes []string
	// Scheme and Credentials make an Authorization header.
	Scheme, Credentials string
}

// Subscribed is a receiver with its signing secret, if this is the one time that the caller is shown that.
type Subscribed struct {
	*store.Subscription
	Secret string
}

// Callbacks checks callbacks, and seals their secrets.
type Callbacks interface {
	// NewCallback returns one that is ready to store.
	NewCallback(ctx context.Context, p *access.Principal, run store.ID, callback Callback) (*Subscribed, error)
}

func (e *Engine) attachCallback(ctx context.Context, p *access.Principal, run *store.Run, callback *Callback) (*Subscribed, error) {
	if callback == nil {
		return nil, nil
	}
	if err := e.checkDeliverable(run); err != nil {
		return nil, err
	}
	made, err := e.Callbacks.NewCallback(ctx, p, run.ID, *callback)
	if fault.Invalid.Is(err) {
		return nil, fault.BadRequest.New("task_callback: %v", err)
	}
	if err != nil {
		return nil, err
	}
	run.Attachments, run.Watched = append(run.Attachments, made.Subscription), true
	return made, nil
}

// Deliverable finds one of the caller's runs, without its request, if its payloads may be sent elsewhere.
func (e *Engine) Deliverable(ctx context.Context, p *access.Principal, id store.ID) (*store.Run, error) {
	run, err := e.own(ctx, p, access.RunsRead, id, e.db.RunState)
	if err != nil {
		return nil, err
	}
	return run, e.checkDeliverable(run)
}

func (e *Engine) checkDeliverable(run *store.Run) error {
	if run.AgentID == e.transient {
		return fault.BadRequest.New("nothing that is said to this agent is kept or sent on, so its runs have no callbacks or deliveries; wait for the run instead")
	}
	return nil
}
