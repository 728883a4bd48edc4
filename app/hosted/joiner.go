package hosted

import (
	"strings"
	"sync"
	"time"
)

// joinWindow is the longest that a token waits for others, so that none costs a commit of its own.
const joinWindow = 50 * time.Millisecond

// joiner sends the first piece of a reply at once, and the rest at most once in each window.
type joiner struct {
	send func(text string) error

	mu      sync.Mutex
	waiting strings.Builder
	// window is nil unless one is open.
	window *time.Timer
	err    error
}

func (j *joiner) add(text string) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.waiting.WriteString(text); j.window == nil {
		j.flush()
	}
	return j.err
}

// flush sends what waits, and opens a window if there was any.
func (j *joiner) flush() {
	if j.window = nil; j.waiting.Len() == 0 || j.err != nil {
		return
	}
	j.err = j.send(j.waiting.String())
	j.waiting.Reset()
	j.window = time.AfterFunc(joinWindow, func() {
		j.mu.Lock()
		defer j.mu.Unlock()
		j.flush()
	})
}

func (j *joiner) close() error {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.window != nil {
		j.window.Stop()
	}
	if j.flush(); j.window != nil {
		j.window.Stop()
	}
	return j.err
}
