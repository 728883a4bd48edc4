package store_test

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"patchbay/store"
	"patchbay/store/sqlite"
)

// gatedDriver counts commits, and can hold them back so that writes pile up.
type gatedDriver struct {
	store.Driver
	gate    chan struct{}
	commits atomic.Int64
}

func (d *gatedDriver) Transact(ctx context.Context, body func(store.Tx) error) error {
	if d.gate != nil {
		<-d.gate
	}
	err := d.Driver.Transact(ctx, body)
	if err == nil {
		d.commits.Add(1)
	}
	return err
}

// together makes the writes share a commit, in this order, and returns their errors.
func (d *gatedDriver) together(db *store.Store, writes ...func() error) []error {
	d.gate = make(chan struct{})
	var done sync.WaitGroup
	done.Go(func() { addUser(db) }) // occupies the writer
	synctest.Wait()
	errs := make([]error, len(writes))
	for i, write := range writes {
		done.Go(func() { errs[i] = write() })
		synctest.Wait()
	}
	d.commits.Store(-1)
	close(d.gate)
	done.Wait()
	return errs
}

// outsideBubble runs a driver's calls on a goroutine outside a synctest bubble, as its pools require.
type outsideBubble struct {
	store.Driver
	calls   chan func() error
	results chan error
}

func (d outsideBubble) do(call func() error) error {
	d.calls <- call
	return <-d.results
}

func (d outsideBubble) Transact(_ context.Context, body func(store.Tx) error) error {
	return d.do(func() error { return d.Driver.Transact(context.Background(), body) })
}

func (d outsideBubble) Query(_ context.Context, sql string, args []any, each func(store.Row) error) error {
	return d.do(func() error { return d.Driver.Query(context.Background(), sql, args, each) })
}

func (d outsideBubble) Close() error { return d.do(d.Driver.Close) }

func withGate(t *testing.T, test func(*testing.T, *store.Store, *gatedDriver)) {
	driver := outsideBubble{must(newLocation(t).driver(t)), make(chan func() error), make(chan error)}
	defer close(driver.calls)
	go func() {
		for call := range driver.calls {
			driver.results <- call()
		}
	}()
	synctest.Test(t, func(t *testing.T) {
		gated := &gatedDriver{Driver: driver}
		test(t, openWith(t, gated), gated)
	})
}

func TestAFailingWriteSparesTheOthersInItsCommit(t *testing.T) {
	withGate(t, func(t *testing.T, db *store.Store, driver *gatedDriver) {
		user := addUser(db)
		agent := addAgent(db, user, "a")
		first, sameKey, last := newRun(user, agent), newRun(user, agent), newRun(user, agent)
		first.KeyHash, sameKey.KeyHash = []byte("key"), []byte("key")

		errs := driver.together(db,
			func() error { return db.CreateUser(user) },
			func() error { return db.CreateRun(first, nil) },
			func() error { return db.CreateRun(sameKey, nil) },
			func() error { return db.FinishRun(first, ending(store.Success, store.AgentUp)) },
			func() error { return db.FinishRun(first, ending(store.Canceled, store.NoVerdict)) },
			func() error { return db.CreateAgent(&store.Agent{ID: store.NewID(), OwnerID: store.NewID()}) },
			func() error { return db.CreateRun(last, nil) })

		for i, want := range []error{store.ErrDuplicate, nil, store.ErrDuplicate, nil, store.ErrStale, store.ErrUnavailable, nil} {
			if !errors.Is(errs[i], want) {
				t.Errorf("write %d: got %v, want %v", i, errs[i], want)
			}
		}
		if commits := driver.commits.Load(); commits != 1 {
			t.Errorf("the writes took %d commits, want 1", commits)
		}
		if _, err := db.RunState(t.Context(), sameKey.ID); !errors.Is(err, store.ErrNotFound) {
			t.Errorf("half of the failed write is there: %v", err)
		}
		for status, want := range map[string]int64{"": 2, store.Success: 1, store.Running: 1, store.Canceled: 0} {
			if got := must(db.Usage(t.Context(), store.RunFilter{MadeBy: user.ID, Status: status}, january)); got.Total != want {
				t.Errorf("%d runs are counted as %q, want %d", got.Total, status, want)
			}
		}
	})
}

func TestVerdictsInOneCommitCountInOrder(t *testing.T) {
	withGate(t, func(t *testing.T, db *store.Store, driver *gatedDriver) {
		user := addUser(db)
		agent := addAgent(db, user, "a")
		check(db.RecordCheck(agent.ID, "down", january))
		var writes []func() error
		for _, finish := range []store.Finish{
			ending(store.Failed, store.AgentDown), ending(store.Success, store.AgentUp), ending(store.Failed, store.AgentDown),
			ending(store.Failed, store.NoVerdict), ending(store.TimedOut, store.AgentDown),
		} {
			run := newRun(user, agent)
			check(db.CreateRun(run, nil))
			writes = append(writes, func() error { return db.FinishRun(run, finish) })
		}
		check(errors.Join(driver.together(db, writes...)...))

		got := must(db.Listing(t.Context(), agent.ID, january))
		if got.Failures != 2 || got.Availability != store.Degraded || !got.Callable || got.SuccessfulRuns != 1 || got.CallsThisMonth != 1 {
			t.Errorf("health is %+v, with %d calls this month", got.Health, got.CallsThisMonth)
		}
	})
}

func TestOverloadIsRefusedAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		driver := &gatedDriver{Driver: must(sqlite.OpenTemporary(t.Context())), gate: make(chan struct{})}
		db := openWith(t, driver)
		var refused, stored atomic.Int64
		var done sync.WaitGroup
		for range 10_000 {
			done.Go(func() {
				if err := db.TouchToken(store.NewID(), 1); errors.Is(err, store.ErrOverloaded) {
					refused.Add(1)
				} else if err == nil {
					stored.Add(1)
				}
			})
		}
		synctest.Wait()
		if refused.Load() == 0 || stored.Load() != 0 {
			t.Errorf("while the disk stalls, %d writes are refused and %d acknowledged", refused.Load(), stored.Load())
		}
		close(driver.gate)
		done.Wait()
		if refused.Load()+stored.Load() != 10_000 {
			t.Errorf("%d refused and %d stored do not add up", refused.Load(), stored.Load())
		}
	})
}

func TestConcurrentEditsAreAllKept(t *testing.T) {
	db := open(t)
	user := addUser(db)
	var done sync.WaitGroup
	for range 20 {
		done.Go(func() {
			must(db.UpdateUser(t.Context(), user.ID, func(u *store.User) error {
				u.SessionVersion++
				return nil
			}))
		})
	}
	done.Wait()
	if got := must(db.User(t.Context(), user.ID)).SessionVersion; got != 20 {
		t.Errorf("%d of 20 edits were kept", got)
	}
}

func TestACacheNeverKeepsWhatAWriteReplaced(t *testing.T) {
	db := open(t)
	user := addUser(db)
	loads := 0
	cache := store.NewCache(db.Bus(), store.AccountsChanged(), func(ctx context.Context, id store.ID) (*store.User, error) {
		loaded, err := db.User(ctx, id)
		if loads++; loads == 1 { // a write lands between the read and its being cached
			must(db.UpdateUser(ctx, id, func(u *store.User) error {
				u.DisplayName = "Renamed"
				return nil
			}))
		}
		return loaded, err
	})
	must(cache.Get(t.Context(), user.ID))
	for range 3 {
		if got := must(cache.Get(t.Context(), user.ID)).DisplayName; got != "Renamed" || loads != 2 {
			t.Fatalf("got %q after %d loads", got, loads)
		}
	}
}
