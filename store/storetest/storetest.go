// Package storetest lets one test suite run on either database.
package storetest

import (
	"context"
	"crypto/rand"
	"net/url"
	"os"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
)

// PostgresURL returns the URL of an empty schema on the server that PATCHBAY_TEST_POSTGRES
// names, which is dropped after the test. If that is unset it returns "", meaning SQLite.
func PostgresURL(t testing.TB) string {
	t.Helper()
	server := os.Getenv("PATCHBAY_TEST_POSTGRES")
	if server == "" {
		return ""
	}
	schema := "test_" + strings.ToLower(rand.Text())
	Exec(t, server, "CREATE SCHEMA "+schema)
	t.Cleanup(func() { Exec(t, server, "DROP SCHEMA "+schema+" CASCADE") })

	location, err := url.Parse(server)
	if err != nil {
		t.Fatal(err)
	}
	query := location.Query()
	query.Set("search_path", schema)
	query.Set("application_name", schema)
	location.RawQuery = query.Encode()
	return location.String()
}

// Exec runs SQL on a Postgres database.
func Exec(t testing.TB, databaseURL, sql string) {
	t.Helper()
	ctx := context.WithoutCancel(t.Context()) // it is also used in clean-ups
	conn, err := pgx.Connect(ctx, databaseURL)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close(ctx)
	if _, err := conn.Exec(ctx, sql); err != nil {
		t.Fatal(err)
	}
}

// Disconnect ends every other connection to a schema from PostgresURL, as a restart of Postgres would.
func Disconnect(t testing.TB, databaseURL string) {
	t.Helper()
	Exec(t, databaseURL, `SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity
		WHERE application_name = current_setting('application_name') AND pid <> pg_backend_pid()`)
}
