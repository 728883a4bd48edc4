package store

import (
	"context"
	"database/sql"
	"embed"
	"fmt"
	"slices"
	"strings"

	"github.com/pressly/goose/v3"
)

//go:embed migrations/*.sql
var migrationFiles embed.FS

const versionTable = "patchbay_migrations"

// Migrate brings a database up to this build's schema. Drivers call it as they open.
func Migrate(ctx context.Context, db *sql.DB, dialect Dialect) error {
	if err := refuseForeign(ctx, db, dialect); err != nil {
		return err
	}
	migrations, err := loadMigrations(dialect)
	if err != nil {
		return err
	}
	provider, err := goose.NewProvider(dialect.Goose, db, nil,
		goose.WithTableName(versionTable), goose.WithGoMigrations(migrations...), goose.WithDisableGlobalRegistry(true))
	if err != nil {
		return err
	}
	stored, known, err := provider.GetVersions(ctx)
	if err != nil {
		return err
	}
	if stored > known {
		return fmt.Errorf("it has schema version %d, and this build knows only %d: run a newer Patchbay", stored, known)
	}
	_, err = provider.Up(ctx)
	return err
}

func loadMigrations(dialect Dialect) ([]*goose.Migration, error) {
	files, err := migrationFiles.ReadDir("migrations")
	if err != nil {
		return nil, err
	}
	types := strings.NewReplacer(dialect.Types...)
	var migrations []*goose.Migration
	for _, file := range files {
		version, err := goose.NumericComponent(file.Name())
		if err != nil {
			return nil, err
		}
		script, err := migrationFiles.ReadFile("migrations/" + file.Name())
		if err != nil {
			return nil, err
		}
		up := &goose.GoFunc{RunTx: func(ctx context.Context, tx *sql.Tx) error {
			_, err := tx.ExecContext(ctx, types.Replace(string(script)))
			return err
		}}
		migrations = append(migrations, goose.NewGoMigration(version, up, nil))
	}
	return migrations, nil
}

func refuseForeign(ctx context.Context, db *sql.DB, dialect Dialect) error {
	rows, err := db.QueryContext(ctx, dialect.ListTables)
	if err != nil {
		return err
	}
	defer rows.Close()
	var tables []string
	for rows.Next() {
		var name string
		if err := rows.Scan(&name); err != nil {
			return err
		}
		tables = append(tables, name)
	}
	if len(tables) > 0 && !slices.Contains(tables, versionTable) {
		return fmt.Errorf("it holds another program's tables, such as %q: give Patchbay an empty database of its own", tables[0])
	}
	return rows.Err()
}
