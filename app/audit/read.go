package audit

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"

	"patchbay/app/access"
	"patchbay/store"
)

// EventID names an event.
func EventID(event *store.AuditEvent) string { return event.Lifecycle.String() + ":" + event.Type }

// DetailsOf returns all that an event says, with what its lifecycle's start did.
func DetailsOf(event *store.AuditEvent) (details Details, err error) {
	if event.Opening != nil {
		err = json.Unmarshal(event.Opening, &details)
	}
	return details, cmp.Or(err, json.Unmarshal(event.Details, &details))
}

// Read lists events for an admin.
func (l *Log) Read(ctx context.Context, p *access.Principal, filter store.AuditFilter) ([]*store.AuditEvent, error) {
	if err := p.RequireAll(access.Admin); err != nil {
		return nil, err
	}
	return l.Store.AuditEvents(ctx, filter)
}

// Recover fails each lifecycle that an earlier process left open. It must come before any run starts.
func (l *Log) Recover(ctx context.Context) error {
	runs, err := l.Store.RunsWithOpenAudit(ctx)
	for _, run := range runs {
		err = errors.Join(err, l.recoverRun(ctx, *run))
	}
	return err
}

func (l *Log) recoverRun(ctx context.Context, run store.ID) error {
	events, err := l.Store.AuditEvents(ctx, store.AuditFilter{RunID: run, OldestFirst: true, Limit: math.MaxInt32})
	if err != nil {
		return err
	}
	trail := l.Trail(run, store.ID{}, store.ID{})
	for _, event := range events {
		kind, starts := strings.CutSuffix(event.Type, "."+started)
		if !starts {
			trail.open = slices.DeleteFunc(trail.open, func(open *Lifecycle) bool { return open.id == event.Lifecycle })
			continue
		}
		open := &Lifecycle{trail: trail, id: event.Lifecycle, kind: kind, began: event.CreatedAt}
		open.ErrorCode, open.Payload.Recovery, open.Payload.OriginalEventID = CodeInterrupted, "startup", EventID(event)
		trail.of, trail.open = *event, append(trail.open, open)
	}
	return trail.close(func(*Lifecycle) string { return failed })
}
