package store_test

import (
	"fmt"
	"testing"

	"patchbay/store"
)

func TestEachLaneGivesTheHeadOfItsOwnQueue(t *testing.T) {
	db := open(t)
	user := addUser(db)
	agent := addAgent(db, user, "a")
	for _, lane := range []string{"b", "b", "b", "a", "c"} {
		run := newRun(user, agent)
		check(db.Subscribe(&store.Subscription{ID: store.NewID(), TaskID: run.ID, UserID: user.ID, Name: "n", URL: lane, Lane: lane}, 1))
		for _, run.TaskState = range []string{store.TaskInputRequired, store.TaskCanceled} {
			check(db.Announce(run, january))
		}
	}
	expect := func(want string, except ...string) []*store.Delivery {
		t.Helper()
		got, pending := "", must(db.PendingDeliveries(t.Context(), except, nil, 2, 10))
		for _, d := range pending {
			got += fmt.Sprintf("%s:%.1s ", d.To.Lane, d.Event)
		}
		if got != want {
			t.Fatalf("got %q, want %q", got, want)
		}
		return pending
	}
	expect("b:i b:i a:i c:i ")
	first := expect("a:i c:i ", "b")[0]
	first.NextAttemptAt = january
	check(db.RecordAttempt(first))
	expect("c:i a:i ", "b")
	first.Status = store.DeliverySuccess
	check(db.RecordAttempt(first))
	expect("a:c c:i ", "b")
}
