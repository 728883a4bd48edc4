package hosted

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"patchbay/app/agent"
	"patchbay/app/run"
	"patchbay/store"
)

const toolListLifetime = time.Minute

// toolList is what an MCP server last offered. Whoever holds turn may use the rest.
type toolList struct {
	turn   chan struct{}
	offers []agent.Offer
	readAt time.Time
}

// offerOf describes an allowed tool. A server that has stopped answering is taken to offer what it did.
func (c *Connector) offerOf(ctx context.Context, server *Server, owner store.ID, tool string) (offer agent.Offer, err error) {
	known, ok := c.toolLists.Load(*server)
	if !ok {
		known, _ = c.toolLists.LoadOrStore(*server, &toolList{turn: make(chan struct{}, 1)})
	}
	list := known.(*toolList)
	select {
	case list.turn <- struct{}{}:
		defer func() { <-list.turn }()
	case <-ctx.Done():
		return offer, ctx.Err()
	}
	offer, missing := findOffer(server, list.offers, tool)
	if missing == nil && c.Clock.Since(list.readAt) < toolListLifetime {
		return offer, nil
	}
	offers, err := c.listTools(ctx, server, owner)
	if list.readAt = c.Clock.Now(); err == nil {
		list.offers = offers
		return findOffer(server, offers, tool)
	}
	if missing == nil {
		err = nil
	}
	return offer, err
}

func (c *Connector) listTools(ctx context.Context, server *Server, owner store.ID) ([]agent.Offer, error) {
	ctx, cancel := context.WithTimeout(ctx, server.Timeout)
	defer cancel()
	offers, err := c.Tools.List(ctx, server, owner)
	if failure, failed := errors.AsType[*run.Failure](err); failed {
		return nil, run.Outage(CodeToolMissing, "the tools of the MCP server %q could not be listed: %v", server.Name, failure).At(cmp.Or(failure.Hop, run.HopTool))
	}
	return offers, err
}

func findOffer(server *Server, offers []agent.Offer, tool string) (agent.Offer, error) {
	if i := slices.IndexFunc(offers, func(o agent.Offer) bool { return o.Tool == tool }); i >= 0 {
		return offers[i], nil
	}
	return agent.Offer{}, run.Fail(CodeToolMissing, "the MCP server %q has no tool %q", server.Name, tool).At(run.HopTool)
}

func (c *Connector) checkServer(ctx context.Context, p *plan, name string, tools []string) error {
	server, err := c.serverOf(p, name)
	if err != nil {
		return err
	}
	offers, err := c.listTools(ctx, server, p.target.OwnerID)
	for _, tool := range tools {
		_, missing := findOffer(server, offers, tool)
		err = cmp.Or(err, missing)
	}
	return err
}
