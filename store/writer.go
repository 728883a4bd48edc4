package store

import (
	"context"
	"errors"
	"fmt"
	"sync"
)

const (
	// maxQueuedWrites bounds the writes that wait for the disk; more are refused.
	maxQueuedWrites = 8192
	// A commit stops growing at either size, which bounds its latency and its log.
	maxCommitWrites = 512
	maxCommitBytes  = 8 << 20
)

// write is a list of statements that take effect together or not at all.
type write struct {
	statements []Statement
	tally      tally
	topics     []Topic

	bytes int
	err   error
	done  sync.WaitGroup
}

// writer commits whatever is queued in one transaction, so that many writes share
// one sync of the disk. It never waits for a group to fill.
type writer struct {
	driver  Driver
	queue   chan *write
	stopped chan struct{}

	mu     sync.RWMutex // held for writing only to close queue
	closed bool
}

func startWriter(driver Driver) *writer {
	w := &writer{driver: driver, queue: make(chan *write, maxQueuedWrites), stopped: make(chan struct{})}
	go w.loop()
	return w
}

func (w *writer) stop() {
	w.mu.Lock()
	if !w.closed {
		w.closed = true
		close(w.queue)
	}
	w.mu.Unlock()
	<-w.stopped
}

// submit returns once the write is on disk or has failed. It takes no context:
// a caller that left early could not know whether its write had happened.
func (w *writer) submit(next *write) error {
	for _, statement := range next.statements {
		if err := toDriverValues(statement.Args); err != nil {
			return err
		}
		for _, arg := range statement.Args {
			if blob, ok := arg.([]byte); ok {
				next.bytes += len(blob)
			}
		}
	}
	next.done.Add(1)
	if err := w.enqueue(next); err != nil {
		return err
	}
	next.done.Wait()
	return next.err
}

func (w *writer) enqueue(next *write) error {
	w.mu.RLock()
	defer w.mu.RUnlock()
	if w.closed {
		return fmt.Errorf("%w: it is closed", ErrUnavailable)
	}
	select {
	case w.queue <- next:
		return nil
	default:
		return ErrOverloaded
	}
}

func (w *writer) loop() {
	defer close(w.stopped)
	for first := range w.queue {
		group := []*write{first}
		for size := first.bytes; len(w.queue) > 0 && len(group) < maxCommitWrites && size < maxCommitBytes; {
			next := <-w.queue
			group = append(group, next)
			size += next.bytes
		}
		w.commit(group)
		for _, finished := range group {
			if finished.err == nil || errors.Is(finished.err, ErrCommitUnknown) {
				w.driver.Bus().Publish(finished.topics...)
			}
			finished.done.Done()
		}
	}
}

// commit sets each write's err. Nearly always every write succeeds, so the group
// is first tried without the savepoints that keep a failure from its neighbours.
func (w *writer) commit(group []*write) {
	ctx := context.Background()
	var refused error
	err := w.driver.Transact(ctx, func(tx Tx) error {
		refused = tx(statementsOf(group...))
		return refused
	})
	if refused != nil && len(group) > 1 {
		err = w.driver.Transact(ctx, func(tx Tx) error { return runIsolated(tx, group) })
	}
	for _, each := range group {
		// A race lost to a neighbour means nothing if that neighbour was rolled back.
		if err != nil {
			each.err = err
		}
		if each.err != nil && !lostRace(each.err) {
			each.err = fmt.Errorf("%w: %w", ErrUnavailable, each.err)
		}
	}
}

// runIsolated ends each savepoint in a round trip of its own. ErrStale is known only once one is
// over, and after an error Postgres will not so much as parse anything but a rollback.
func runIsolated(tx Tx, group []*write) error {
	for _, each := range group {
		each.err = tx(append([]Statement{{SQL: `SAVEPOINT one_write`}}, statementsOf(each)...))
		if each.err != nil {
			if err := tx([]Statement{{SQL: `ROLLBACK TO SAVEPOINT one_write`}}); err != nil {
				if !lostRace(each.err) {
					return each.err // the cause, such as a full disk
				}
				return err
			}
		}
		if err := tx([]Statement{{SQL: `RELEASE SAVEPOINT one_write`}}); err != nil {
			return err
		}
	}
	return nil
}

func statementsOf(group ...*write) []Statement {
	statements := make([]Statement, 0, 2*len(group)+4)
	var sum tallySum
	for _, each := range group {
		statements = append(statements, each.statements...)
		sum.add(each.tally)
	}
	return sum.appendStatements(statements)
}

func lostRace(err error) bool {
	return errors.Is(err, ErrStale) || errors.Is(err, ErrDuplicate)
}
