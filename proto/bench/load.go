package main

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

// request makes and checks one call. Each gets a number of its own.
type request func(ctx context.Context, n int64) error

// load is how hard to push: callers, each making one request after another, until
// the time is up or the count is reached. A zero duration or count is no limit.
type load struct {
	callers  int
	duration time.Duration
	count    int64
}

type measurement struct {
	perSecond   float64
	median, p99 time.Duration
}

// measure fails at the first wrong answer.
func (l load) measure(ctx context.Context, call request) (measurement, error) {
	var next atomic.Int64
	var mu sync.Mutex
	var latencies []time.Duration
	callers, failed := errgroup.WithContext(ctx)
	began := time.Now()
	for range l.callers {
		callers.Go(func() error {
			var own []time.Duration
			for failed.Err() == nil {
				n, sent := next.Add(1), time.Now()
				if l.count > 0 && n > l.count || l.duration > 0 && len(own) > 0 && sent.Sub(began) > l.duration {
					break
				}
				if err := call(context.WithoutCancel(ctx), n); err != nil {
					return err
				}
				own = append(own, time.Since(sent))
			}
			mu.Lock()
			defer mu.Unlock()
			latencies = append(latencies, own...)
			return ctx.Err()
		})
	}
	if err := callers.Wait(); err != nil {
		return measurement{}, err
	}
	perSecond := float64(len(latencies)) / time.Since(began).Seconds()
	slices.Sort(latencies)
	return measurement{perSecond, latencies[len(latencies)/2], latencies[len(latencies)*99/100]}, nil
}

// medianOf repeats something that times itself.
func medianOf(times int, once func() (time.Duration, error)) (time.Duration, error) {
	took := make([]time.Duration, times)
	for i := range took {
		var err error
		if took[i], err = once(); err != nil {
			return 0, err
		}
	}
	return median(took), nil
}

func median(took []time.Duration) time.Duration {
	slices.Sort(took)
	return took[len(took)/2]
}
