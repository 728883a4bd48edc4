package a2a

import (
	"cmp"
	"context"
	"errors"
	"iter"

	"github.com/a2aproject/a2a-go/v2/a2a"

	"patchbay/app/access"
	"patchbay/app/fault"
	"patchbay/app/run"
	"patchbay/proto/route"
	"patchbay/store"
)

// stream is an exchange that is answered with events. The library keeps it alive between them.
type stream struct {
	*exchange
	yield func(a2a.Event, error) bool
	gone  bool
}

func serveStream(ctx context.Context, tenant, permission string, do func(*stream) error) iter.Seq2[a2a.Event, error] {
	return func(yield func(a2a.Event, error) bool) {
		s := &stream{yield: yield}
		_, err := serve(ctx, tenant, permission, func(x *exchange) (any, error) {
			s.exchange = x
			return nil, do(s)
		})
		if err != nil && !s.gone {
			yield(nil, err)
		}
	}
}

func (s *stream) send(event a2a.Event) error {
	if event == nil {
		return nil
	}
	if s.gone = !s.yield(s.adaptEvent(event), nil); s.gone {
		return route.ErrClientGone
	}
	return nil
}

// follow sends what a run does after an event, and brings t up to date. It goes on to the run's end or, if so asked, to a wait for approvals.
func (s *stream) follow(ctx context.Context, t *turn, after int, untilPause bool) error {
	err := s.Runs.Watch(ctx, t.Run, after, route.KeepAlive, func(page *run.EventPage) error {
		for _, event := range page.Events {
			if run.IsTerminalEvent(event.Type) {
				t.Run = page.Run
				return s.sendEnding(t)
			}
			if err := s.send(t.update(event)); err != nil {
				return err
			}
		}
		if t.Run = page.Run; !page.Paused() || len(page.Events) == 0 && !untilPause {
			return nil
		}
		asking, err := s.question(ctx, t)
		if asking == nil {
			return err
		}
		if err := s.sendLast(t, *asking); err != nil || !untilPause {
			return err
		}
		return run.ErrPaused
	})
	if errors.Is(err, run.ErrPaused) {
		return nil
	}
	return err
}

func (s *stream) sendEnding(t *turn) error {
	end := t.ending()
	for _, artifact := range end.allArtifacts() {
		if err := s.send(t.artifactUpdate(artifact, false, true)); err != nil {
			return err
		}
	}
	return s.sendLast(t, end.status)
}

// sendLast sends the status with which a turn ends. In version 0.3 that is final, whatever its state.
func (s *stream) sendLast(t *turn, status a2a.TaskStatus) error {
	update := t.statusUpdate(status)
	if s.dialect == version03 {
		update.Metadata = map[string]any{finalMark: true}
	}
	return s.send(update)
}

// SubscribeToTask implements a2asrv.RequestHandler. The stream lasts through the task's waits for input.
func (*Server) SubscribeToTask(ctx context.Context, request *a2a.SubscribeToTaskRequest) iter.Seq2[a2a.Event, error] {
	return serveStream(ctx, request.Tenant, access.RunsRead, func(s *stream) error {
		shown, err := s.show(ctx, access.RunsRead, request.ID, wanted{})
		if err != nil {
			return err
		}
		if shown.Status.State.Terminal() {
			return fault.Conflict.New("the task has ended, as %s, so there is nothing to follow; get it instead", shown.latest.State())
		}
		t := shown.latest
		if err = s.send(shown.Task); err == nil && !t.Ended() {
			err = s.followUntilFinal(ctx, t, t.LastSequence)
		}
		for err == nil {
			t, err = s.followReply(ctx, t)
		}
		if errors.Is(err, errFinal) {
			return nil
		}
		return err
	})
}

var errFinal = errors.New("the stream has had its final event")

// followUntilFinal is follow that returns errFinal unless the task waits. Version 0.3 marks even a wait as final.
func (s *stream) followUntilFinal(ctx context.Context, t *turn, after int) error {
	err := s.follow(ctx, t, after, s.dialect == version03)
	if err == nil && (s.dialect == version03 || t.endingWith(extras{}).status.State.Terminal()) {
		return errFinal
	}
	return err
}

// followReply follows what ends the wait that a run began: a cancel, or the task's next run, which it returns.
func (s *stream) followReply(ctx context.Context, asking *turn) (*turn, error) {
	next, err := s.Runs.AwaitReply(ctx, asking.Run)
	if err == nil {
		err = s.Outbox.Recheck(ctx, s.caller) // the wait has no limit
	}
	if err != nil {
		return nil, err
	}
	t := &turn{Run: next}
	if next.ID == asking.ID {
		return nil, cmp.Or(s.sendLast(t, t.status(t.endingWith(extras{}))), errFinal)
	}
	if err := s.send(t.statusUpdate(statusAt(store.TaskWorking, next.CreatedAt, nil))); err != nil {
		return nil, err
	}
	return t, s.followUntilFinal(ctx, t, 0)
}
