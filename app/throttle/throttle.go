// Package throttle limits how often something may happen, for each of many keys.
package throttle

import (
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"github.com/jonboulle/clockwork"
	"golang.org/x/time/rate"

	"patchbay/app/fault"
)

// maxKeys bounds memory. The keys seen longest ago are forgotten first.
const maxKeys = 10_000

// Throttle is a token bucket for each key.
type Throttle struct {
	clock clockwork.Clock
	burst int
	every time.Duration

	mu      sync.Mutex
	buckets *simplelru.LRU[string, *rate.Limiter]
}

// New allows each key burst uses at once, and gives one back every so often.
func New(clock clockwork.Clock, burst int, every time.Duration) *Throttle {
	buckets, _ := simplelru.NewLRU[string, *rate.Limiter](maxKeys, nil) // fails only for a size below 1
	return &Throttle{clock: clock, burst: burst, every: every, buckets: buckets}
}

// Check refuses a key that has no use left, saying that there were too many of what.
func (t *Throttle) Check(key, what string) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if bucket, found := t.buckets.Get(key); found {
		if left := bucket.TokensAt(t.clock.Now()); left < 1 {
			return t.refusal(what, left)
		}
	}
	return nil
}

// Use is Check, and spends one use if there is one.
func (t *Throttle) Use(key, what string) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	bucket, found := t.buckets.Get(key)
	if !found {
		bucket = rate.NewLimiter(rate.Every(t.every), t.burst)
		t.buckets.Add(key, bucket)
	}
	if now := t.clock.Now(); !bucket.AllowN(now, 1) {
		return t.refusal(what, bucket.TokensAt(now))
	}
	return nil
}

func (t *Throttle) refusal(what string, left float64) error {
	wait := (time.Duration((1-left)*float64(t.every)) + time.Second - 1).Truncate(time.Second)
	refusal := fault.RateLimited.New("too many %s (the limit is %d at once, then one every %v); try again in %v", what, t.burst, t.every, wait)
	refusal.RetryAfter = wait
	return refusal
}

// Forget gives a key all its uses back.
func (t *Throttle) Forget(key string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.buckets.Remove(key)
}
