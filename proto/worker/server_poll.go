package worker

import (
	"cmp"
	"net/http"
	"time"

	"patchbay/app/dispatch"
	"patchbay/app/fault"
	"patchbay/proto/route"
	"patchbay/store"
)

func readMessage(c *route.Call, into any) error {
	return c.ReadBody(dispatch.MaxMessageBytes, func(body []byte) error { return decode(body, into) })
}

func attachmentOf(c *route.Call) (store.ID, error) {
	attachment, ok := store.ParseID(c.R.Header.Get(attachmentHeader))
	if !ok {
		return attachment, fault.Invalid.New("the %s header must be the attachment_id of the latest hello", attachmentHeader)
	}
	return attachment, nil
}

func checkPath(c *route.Call, named store.ID) error {
	if c.Param(0) != named.String() {
		return fault.Invalid.New("the id in the path must be that of the message's run or session")
	}
	return nil
}

func waitOf(c *route.Call) (time.Duration, error) {
	seconds, err := c.Number("wait", 0)
	if wait := time.Duration(seconds) * time.Second; err == nil && wait <= dispatch.MaxWait {
		return wait, nil
	}
	return 0, fault.Invalid.New("wait must be whole seconds from 0 to %.0f", dispatch.MaxWait.Seconds())
}

// attached adapts a handler that needs the session's current attachment.
func (s *Server) attached(handle func(*route.Call, *dispatch.Link) error) func(*route.Call) error {
	return func(c *route.Call) error {
		w, authErr := s.authenticate(c)
		attachment, err := attachmentOf(c)
		if err = cmp.Or(authErr, err); err != nil {
			return err
		}
		link, err := s.Dispatcher.Attached(c.Context(), w, attachment)
		if err != nil {
			return err
		}
		return handle(c, link)
	}
}

func (s *Server) overHTTP(op operation) func(*route.Call, *dispatch.Link) error {
	return func(c *route.Call, link *dispatch.Link) error {
		var read *request
		err := c.ReadBody(dispatch.MaxMessageBytes, func(body []byte) (err error) {
			read, err = op.read(body)
			return err
		})
		if err == nil && op.Operation != Resume {
			err = checkPath(c, cmp.Or(read.attempt.RunID, link.SessionID()))
		}
		if err != nil {
			return err
		}
		return read.serve(c.Context(), s.Dispatcher, link, func(answer any) {
			if decisions, ok := answer.([]*dispatch.Decision); ok {
				answer = Decisions{decisions}
			}
			_ = c.JSON(http.StatusOK, answer)
			_ = http.NewResponseController(c.W).Flush() // it must leave before the next offer does
		})
	}
}

func (s *Server) identify(c *route.Call) error {
	w, err := s.authenticate(c)
	if err != nil {
		return err
	}
	target, err := s.Dispatcher.Agents.Target(c.Context(), w.Token.AgentID)
	if err != nil {
		return err
	}
	return c.JSON(http.StatusOK, Identity{target.ID, target.Slug})
}

func (s *Server) hello(c *route.Call) error {
	w, err := s.authenticate(c)
	if err != nil {
		return err
	}
	var hello dispatch.Hello
	if err := readMessage(c, &hello); err != nil {
		return err
	}
	link, err := s.Dispatcher.Hello(c.Context(), w, &hello, dispatch.Arrival{Transport: dispatch.LongPoll, Reason: c.R.Header.Get(reasonHeader)})
	if err != nil {
		return err
	}
	return c.JSON(http.StatusOK, s.Dispatcher.Ready(link))
}

func (s *Server) heartbeat(c *route.Call, link *dispatch.Link) error {
	var hello dispatch.Hello
	if err := readMessage(c, &hello); err != nil {
		return err
	}
	if err := checkPath(c, hello.SessionID); err != nil {
		return err
	}
	ready, err := s.Dispatcher.Heartbeat(c.Context(), link, &hello)
	if err != nil {
		return err
	}
	return c.JSON(http.StatusOK, ready)
}

func (s *Server) leave(c *route.Call) error {
	w, authErr := s.authenticate(c)
	attachment, err := attachmentOf(c)
	if err = cmp.Or(authErr, err); err != nil {
		return err
	}
	var leave dispatch.Close
	if err := readMessage(c, &leave); err != nil {
		return err
	}
	if err := checkPath(c, leave.SessionID); err != nil {
		return err
	}
	if err := s.Dispatcher.Leave(c.Context(), w, attachment, &leave); err != nil {
		return err
	}
	return c.Empty(http.StatusNoContent)
}

func (s *Server) claim(c *route.Call, link *dispatch.Link) error {
	var claim dispatch.Claim
	wait, err := waitOf(c)
	if err = cmp.Or(err, readMessage(c, &claim)); err != nil {
		return err
	}
	switch offer, err := s.Dispatcher.Claim(c.Context(), link, &claim, wait); {
	case err != nil:
		return err
	case offer == nil:
		return c.Empty(http.StatusNoContent)
	default:
		return c.JSON(http.StatusOK, offer)
	}
}

func (s *Server) commands(c *route.Call, link *dispatch.Link) error {
	session, _ := store.ParseID(c.Query("runtime_session_id"))
	wait, err := waitOf(c)
	if err = cmp.Or(err, link.CheckSession(session)); err != nil {
		return err
	}
	cancels, now := s.Dispatcher.Commands(c.Context(), link, wait)
	answer := commands{Now: now}
	for _, cancel := range cancels {
		answer.Commands = append(answer.Commands, command{cancelMessage, cancel})
	}
	return c.JSON(http.StatusOK, answer)
}
