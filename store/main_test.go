package store_test

import (
	"database/sql"
	"flag"
	"path/filepath"
	"testing"

	"go.uber.org/goleak"

	"patchbay/store"
	"patchbay/store/postgres"
	"patchbay/store/sqlite"
	"patchbay/store/storetest"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	goleak.VerifyTestMain(m)
}

// location is a database, on Postgres if PATCHBAY_TEST_POSTGRES is set, and on SQLite otherwise.
type location struct{ postgresURL, path string }

func newLocation(t *testing.T) location {
	return location{storetest.PostgresURL(t), filepath.Join(t.TempDir(), "odd name?#%.db")}
}

func (l location) driver(t *testing.T) (store.Driver, error) {
	if l.postgresURL != "" {
		return postgres.Open(t.Context(), l.postgresURL)
	}
	return sqlite.Open(t.Context(), l.path)
}

func (l location) exec(t *testing.T, statement string) {
	t.Helper()
	if l.postgresURL != "" {
		storetest.Exec(t, l.postgresURL, statement)
		return
	}
	db := must(sql.Open("sqlite", "file:"+filepath.Dir(l.path)+"/odd%20name%3F%23%25.db"))
	defer db.Close()
	must(db.ExecContext(t.Context(), statement))
}

func openWith(t *testing.T, driver store.Driver) *store.Store {
	db := store.New(driver)
	t.Cleanup(func() { check(db.Close()) })
	return db
}

func open(t *testing.T) *store.Store { return openWith(t, must(newLocation(t).driver(t))) }

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func addUser(db *store.Store) *store.User {
	id := store.NewID()
	user := &store.User{ID: id, Email: id.String() + "@example.com", DisplayName: "User"}
	check(db.CreateUser(user))
	return user
}

func addAgent(db *store.Store, owner *store.User, slug string) *store.Agent {
	agent := &store.Agent{ID: store.NewID(), OwnerID: owner.ID, Slug: slug, Name: slug, Visibility: store.Public, Mode: "mock"}
	check(db.CreateAgent(agent))
	return agent
}

const january = store.Time(1_800_000_000_000_000)

func newRun(user *store.User, agent *store.Agent) *store.Run {
	return &store.Run{
		ID: store.NewID(), UserID: user.ID, AgentID: agent.ID, Mode: "mock", Source: "api", CreatedAt: january,
		Progress:   store.Progress{Dispatch: store.Executing, Attempts: 1, MaxAttempts: 1, LastSequence: 2, StartedSequence: 2, StartedAt: january},
		Ending:     store.Ending{Status: store.Running},
		RunRequest: store.RunRequest{Protocol: "rest", Method: "runs.create", Input: []byte(`{}`)},
	}
}

func ending(status string, verdict store.Verdict) store.Finish {
	return store.Finish{Ending: store.Ending{Status: status, FinishedAt: january + 1}, Dispatch: store.Terminal, Verdict: verdict}
}
