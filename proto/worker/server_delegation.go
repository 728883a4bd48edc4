package worker

import (
	"net/http"
	"time"

	"patchbay/app/account"
	"patchbay/app/dispatch"
	"patchbay/app/fault"
	"patchbay/app/run"
	"patchbay/proto/route"
	"patchbay/store"
)

// childPatience is how long one request waits for a child. The worker then repeats it.
const childPatience = 25 * time.Second

// readDelegation checks a request's authority and its proof, and returns the run that it is made for.
func (s *Server) readDelegation(c *route.Call, path string) (parent store.ID, d run.Delegation, err error) {
	authority := dispatch.Authority{Token: c.Bearer(), Envelope: c.R.Header.Get(contextHeader)}
	d.IdempotencyKey = c.R.Header.Get("Idempotency-Key")
	err = c.ReadBody(dispatch.MaxMessageBytes, func(body []byte) (err error) {
		if !account.SameSecret(c.R.Header.Get(proofHeader), authority.Proof(path, d.IdempotencyKey, body)) {
			return fault.Unauthorized.New("the %s header does not fit this request", proofHeader)
		}
		if parent, err = s.Dispatcher.Delegator(c.Context(), authority, c.Source()); err != nil {
			return err
		}
		if d.IdempotencyKey == "" || c.R.URL.RawQuery != "" {
			return fault.Invalid.New("this request needs an Idempotency-Key, and takes no query")
		}
		return decode(body, &d)
	})
	return parent, d, err
}

func childStatus(status string) int {
	if status == store.Running {
		return http.StatusAccepted
	}
	return http.StatusOK
}

func (s *Server) callAgent(c *route.Call) error {
	parent, delegation, err := s.readDelegation(c, callAgentPath)
	if err != nil {
		return err
	}
	child, err := s.Dispatcher.Runs.Delegate(c.Context(), parent, delegation)
	if err != nil {
		return err
	}
	return c.JSON(childStatus(child.Status), summaryOf(child))
}

func (s *Server) awaitAgent(c *route.Call) error {
	parent, delegation, err := s.readDelegation(c, awaitAgentPath)
	if err != nil {
		return err
	}
	result, err := s.Dispatcher.Runs.AwaitChild(c.Context(), parent, delegation, childPatience)
	if err != nil {
		return err
	}
	return c.JSON(childStatus(result.Status), result)
}
