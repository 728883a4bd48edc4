package store_test

import (
	"errors"
	"os"
	"strings"
	"testing"

	"patchbay/store"
	"patchbay/store/storetest"
)

func TestDataSurvivesReopening(t *testing.T) {
	place := newLocation(t)
	first := store.New(must(place.driver(t)))
	user := addUser(first)
	check(first.Close())
	if got := must(openWith(t, must(place.driver(t))).User(t.Context(), user.ID)); got.Email != user.Email {
		t.Errorf("got %+v", got)
	}
	if err := first.CreateUser(user); !errors.Is(err, store.ErrUnavailable) {
		t.Errorf("a write to a closed store gave %v", err)
	}
}

func TestAnotherProgramsDatabaseIsRefusedUntouched(t *testing.T) {
	place := newLocation(t)
	place.exec(t, `CREATE TABLE invoices (id INTEGER)`)
	before, _ := os.ReadFile(place.path)
	if _, err := place.driver(t); err == nil || !strings.Contains(err.Error(), `another program's tables, such as "invoices"`) {
		t.Errorf("got %v", err)
	}
	if after, _ := os.ReadFile(place.path); string(before) != string(after) {
		t.Error("the file was changed")
	}
}

func TestANewerSchemaIsRefused(t *testing.T) {
	place := newLocation(t)
	check(must(place.driver(t)).Close())
	place.exec(t, `INSERT INTO patchbay_migrations (version_id, is_applied) VALUES (999, TRUE)`)
	if _, err := place.driver(t); err == nil || !strings.Contains(err.Error(), "run a newer Patchbay") {
		t.Errorf("got %v", err)
	}
}

func postgresOnly(t *testing.T) location {
	place := newLocation(t)
	if place.postgresURL == "" {
		t.Skip("this needs PATCHBAY_TEST_POSTGRES")
	}
	return place
}

func TestPostgresAdmitsOneServer(t *testing.T) {
	place := postgresOnly(t)
	openWith(t, must(place.driver(t)))
	if _, err := place.driver(t); err == nil || !strings.Contains(err.Error(), "another Patchbay is using it") {
		t.Errorf("got %v", err)
	}
}

func TestPostgresWritesResumeAfterALostConnection(t *testing.T) {
	place := postgresOnly(t)
	db := openWith(t, must(place.driver(t)))
	storetest.Disconnect(t, place.postgresURL)
	if err := db.TouchToken(store.NewID(), 1); err != nil && !errors.Is(err, store.ErrUnavailable) {
		t.Errorf("the write that finds the connection gone gave %v", err)
	}
	if err := db.TouchToken(store.NewID(), 1); err != nil {
		t.Errorf("the next write gave %v", err)
	}
}
