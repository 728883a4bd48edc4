package check

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"

	"patchbay/app/access"
	"patchbay/app/fault"
	"patchbay/store"
)

const checksAtOnce = 4

// Schedule says how often agents are checked.
type Schedule struct {
	// Every Interval, up to Batch agents are checked that have been neither run nor checked for Quiet.
	Interval, Quiet time.Duration
	Batch           int
}

// Monitor checks quiet agents, and alerts their owners, until ctx ends.
func (c *Checker) Monitor(ctx context.Context, schedule Schedule) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-c.Clock.After(schedule.Interval):
		}
		if err := c.sweep(ctx, schedule); err != nil && !errors.Is(err, context.Canceled) {
			c.Log.Error("the availability monitor could not finish its round", "error", err)
		}
	}
}

func (c *Checker) sweep(ctx context.Context, schedule Schedule) error {
	due, err := c.Store.DueForCheck(ctx, store.At(c.Clock.Now().Add(-schedule.Quiet)), c.now(), schedule.Batch)
	if err != nil {
		return err
	}
	var checks errgroup.Group
	checks.SetLimit(checksAtOnce)
	for _, before := range due {
		checks.Go(func() error { return c.checkAndAlert(ctx, before) })
	}
	return checks.Wait()
}

func (c *Checker) checkAndAlert(ctx context.Context, before *store.Listing) error {
	target, err := c.Agents.Target(ctx, before.ID)
	if err != nil {
		return err
	}
	result, err := c.check(ctx, target, nil)
	if fault.Conflict.Is(err) {
		return nil // it is busy with runs, which will show how it is
	}
	if fault.Invalid.Is(err) {
		// The example no longer fits the schema. Noting that also sends the agent to the back of the line.
		return c.Store.RecordCheck(target.ID, err.Error(), c.now())
	}
	if err != nil || result.Problem == "" && before.Failures == 0 {
		return err
	}
	alert := &store.Alert{
		ID: store.NewID(), AgentID: target.ID, Type: store.AlertRecovered, CreatedAt: c.now(),
		Availability: result.Agent.Availability, Failures: result.Agent.Failures, LastError: result.Problem,
	}
	if result.Problem != "" {
		alert.Type = store.AlertFailed
	}
	return c.Store.RaiseAlert(alert)
}

// Alerts lists the alerts on the caller's agents, unread first, and counts the unread.
func (c *Checker) Alerts(ctx context.Context, p *access.Principal, limit int) (list store.List[store.Alert], unread int, err error) {
	if err := p.RequireAll(access.AgentsRead); err != nil {
		return list, 0, err
	}
	return c.Store.Alerts(ctx, p.User.ID, store.Page{Limit: limit})
}

// ReadAlert marks one of the caller's alerts as read.
func (c *Checker) ReadAlert(ctx context.Context, p *access.Principal, id store.ID) (*store.Alert, error) {
	if err := p.RequireAll(access.AgentsCreate); err != nil {
		return nil, err
	}
	alert, err := c.Store.ReadAlert(ctx, p.User.ID, id, c.now())
	return alert, fault.Missing(err, "alert")
}
