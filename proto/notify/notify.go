// Package notify is the outbox's one sender. It words a delivery as its kind of receiver expects, and posts it.
package notify

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"

	"github.com/jonboulle/clockwork"

	"patchbay/app/agent"
	"patchbay/app/outbox"
	"patchbay/app/run"
	"patchbay/proto/a2a"
	"patchbay/proto/outbound"
	"patchbay/store"
)

// Sender posts parcels.
type Sender struct {
	Client *outbound.Client
	Clock  clockwork.Clock
	Agents *agent.Registry
	Runs   *run.Engine
}

// Send is an outbox's.
func (s *Sender) Send(ctx context.Context, parcel *outbox.Parcel) (answer int, err error) {
	header := http.Header{"Content-Type": {"application/json"}, "User-Agent": {outbound.UserAgent}, "X-OpenLinker-Delivery": {parcel.ID().String()}}
	body, err := s.compose(ctx, parcel, header)
	if err != nil {
		return 0, err
	}
	to := parcel.Receiver
	if to.Credentials != "" {
		header.Set("Authorization", cmp.Or(to.Scheme, "Bearer")+" "+to.Credentials)
	} else if to.Token != "" {
		header.Set("Authorization", "Bearer "+to.Token)
	}
	if to.Signing != "" {
		outbound.Sign(header, to.Signing, s.Clock.Now(), body)
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, to.URL, bytes.NewReader(body))
	if err != nil {
		return 0, errors.New("the receiver's url is not usable")
	}
	request.Header = header
	response, err := s.Client.Do(request, parcel.To.URLTrusted)
	if err != nil {
		return 0, explain(err)
	}
	defer response.Body.Close()
	_, _ = io.CopyN(io.Discard, response.Body, 64<<10) // so that the connection can be used again
	if response.StatusCode/100 != 2 {
		err = fmt.Errorf("the receiver answered %d", response.StatusCode)
	}
	return response.StatusCode, err
}

// explain quotes nothing that the receiver sent, which may repeat the request's secrets.
func explain(err error) error {
	if errors.Is(err, context.DeadlineExceeded) {
		return errors.New("the receiver did not answer in time")
	}
	if _, notSent := errors.AsType[*outbound.NotSent](err); notSent {
		return errors.New("the receiver could not be reached: " + outbound.Explain(err))
	}
	return errors.New("the receiver closed the connection, or did not answer in HTTP")
}

// compose returns the body, and adds the headers that go with it.
func (s *Sender) compose(ctx context.Context, parcel *outbox.Parcel, header http.Header) ([]byte, error) {
	now := s.Clock.Now()
	nameEvent := func(event string) {
		header["X-OpenLinker-Event"], header["X-OpenLinker-Timestamp"] = []string{event}, []string{strconv.FormatInt(now.Unix(), 10)}
	}
	switch parcel.To.Kind {
	case store.ReceiverA2A:
		nameEvent(run.TerminalEvent(parcel.Run))
		return a2a.Notification(parcel, store.At(now), header), nil
	case store.ReceiverCallback:
		nameEvent(parcel.Event)
		event, err := s.Runs.Event(ctx, parcel.Run, int(parcel.Occasion))
		return callbackBody(parcel, event), err
	}
	target, err := s.Agents.Target(ctx, parcel.Run.AgentID)
	if err != nil {
		return nil, err
	}
	switch parcel.To.Kind {
	case store.ReceiverSlack:
		return slackBody(parcel.Run, target.Agent), nil
	case store.ReceiverNtfy:
		return ntfyBody(parcel.Run, target.Agent, header), nil
	}
	nameEvent(parcel.Event)
	return webhookBody(parcel, target.Agent), nil
}
