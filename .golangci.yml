version: "2"

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errorlint
    - gocritic
    - misspell
    - modernize
    - nilerr
    - noctx
    - nolintlint
    - revive
    - rowserrcheck
    - unconvert
    - unparam
    - usetesting
  settings:
    # Imports run one way: main.go → proto → app → store, and proto → web.
    depguard:
      rules:
        store:
          files: ["${base-path}/store/**", "${base-path}/web/**"]
          deny:
            - { pkg: patchbay/app, desc: imports run from app to store }
            - { pkg: patchbay/proto, desc: imports run from proto downwards }
        app:
          files: ["${base-path}/app/**"]
          deny:
            - { pkg: patchbay/proto, desc: imports run from proto to app }
            - { pkg: patchbay/web, desc: only proto shows pages }
            - { pkg: net/http, desc: app holds no HTTP types }
        drivers:
          files: ["${base-path}/app/**", "${base-path}/proto/**", "!${base-path}/proto/server/*.go"]
          deny:
            - { pkg: patchbay/store/sqlite, desc: only proto/server picks a driver }
            - { pkg: patchbay/store/postgres, desc: only proto/server picks a driver }
        sql:
          files: ["${base-path}/app/**", "${base-path}/proto/**"]
          deny:
            - { pkg: database/sql, desc: all SQL is in store }
            - { pkg: github.com/jackc/pgx, desc: all SQL is in store }
  exclusions:
    presets: [std-error-handling]

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [patchbay]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
