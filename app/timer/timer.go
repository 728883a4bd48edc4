// Package timer runs work at a later time, and can call all of it off.
package timer

import (
	"sync"
	"time"

	"github.com/jonboulle/clockwork"
)

// Set is a group of timers. The Go runtime sleeps until the next is due, so an idle
// server does nothing. Delays count on the monotonic clock, which nobody can set.
type Set struct {
	clock   clockwork.Clock
	running sync.WaitGroup

	mu      sync.Mutex
	pending map[*func()]clockwork.Timer // nil once stopped
}

// NewSet returns an empty set.
func NewSet(clock clockwork.Clock) *Set {
	return &Set{clock: clock, pending: map[*func()]clockwork.Timer{}}
}

// After runs work in its own goroutine after the delay, unless it is canceled or the set has stopped by then.
func (s *Set) After(delay time.Duration, work func()) (cancel func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.pending != nil {
		s.pending[&work] = s.clock.AfterFunc(delay, func() {
			s.mu.Lock()
			defer s.mu.Unlock()
			if s.pending[&work] != nil {
				delete(s.pending, &work)
				s.running.Go(work)
			}
		})
	}
	return func() {
		s.mu.Lock()
		timer := s.pending[&work]
		delete(s.pending, &work)
		s.mu.Unlock()
		if timer != nil {
			timer.Stop()
		}
	}
}

// Stop drops the work that is not yet due, and waits for any that has begun.
func (s *Set) Stop() {
	s.mu.Lock()
	for _, timer := range s.pending {
		timer.Stop()
	}
	s.pending = nil
	s.mu.Unlock()
	s.running.Wait()
}
