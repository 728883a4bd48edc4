package server

import (
	"context"

	"patchbay/app/outbox"
	"patchbay/proto/a2a"
)

func (s *Server) wireDeliveries(_ context.Context, b *blueprint, state *state) (*outbox.Outbox, error) {
	o := s.options
	notifier := &a2a.Notifier{Client: b.outbound, Clock: o.Clock}
	deliveries := &outbox.Outbox{
		Store: state.db, Keys: state.keys, Egress: b.rules.Egress, Clock: o.Clock, Log: o.Log, CheckReader: s.api.Accounts.CheckReader, Send: notifier.Send,
	}
	s.inBackground(deliveries.Run)
	return deliveries, nil
}
