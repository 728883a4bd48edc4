package server

import (
	"context"
	"fmt"

	"patchbay/app/delivery"
	"patchbay/app/outbox"
	"patchbay/proto/notify"
	"patchbay/proto/rest"
)

func (s *Server) wireDeliveries(ctx context.Context, b *blueprint, state *state) (*outbox.Outbox, error) {
	o := s.options
	sender := &notify.Sender{Client: b.outbound, Clock: o.Clock, Agents: s.api.Agents, Runs: s.api.Runs}
	box := &outbox.Outbox{
		Store: state.db, Keys: state.keys, Egress: b.rules.Egress, Clock: o.Clock, Log: o.Log, CheckReader: s.api.Accounts.CheckReader, Send: sender.Send,
	}
	deliveries := s.deliveriesOver(box)
	if err := b.plan.ApplyTargets(ctx, s.api.Accounts, deliveries, o.Log); err != nil {
		return nil, fmt.Errorf("%s: %w", o.Config.Source(), err)
	}
	s.api.Runs.Callbacks = deliveries
	s.routes = append(s.routes, rest.DeliveryRoutes(deliveries)...)
	s.inBackground(box.Run)
	return box, nil
}

func (s *Server) deliveriesOver(box *outbox.Outbox) *delivery.Service {
	return &delivery.Service{Outbox: box, Runs: s.api.Runs}
}
