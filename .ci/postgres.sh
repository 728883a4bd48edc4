# Sourced by .ci/run. start_postgres starts a throwaway Postgres on loopback, installing
# Debian's if there is none, and sets POSTGRES to its URL without a database name.

as_postgres() {
	if [ "$(id -u)" = 0 ]; then (cd / && runuser -u postgres -- "$@"); else "$@"; fi
}

start_postgres() {
	if ! compgen -G '/usr/lib/postgresql/*/bin/initdb' >/dev/null; then
		apt_install postgresql
	fi
	postgres_bin=$(printf '%s\n' /usr/lib/postgresql/*/bin | sort -V | tail -1)
	postgres_dir=$(as_postgres mktemp -d /tmp/patchbay-postgres.XXXXXX)
	local port
	port=$(python3 -c 'import socket; s = socket.socket(); s.bind(("127.0.0.1", 0)); print(s.getsockname()[1])')
	as_postgres "$postgres_bin/initdb" --no-sync -A trust -U patchbay -E UTF8 --locale C -D "$postgres_dir/data" >/dev/null
	as_postgres "$postgres_bin/pg_ctl" -s -w -D "$postgres_dir/data" -l "$postgres_dir/log" \
		-o "-p $port -c listen_addresses=127.0.0.1 -c unix_socket_directories= -c max_connections=200" start
	POSTGRES=postgres://patchbay@127.0.0.1:$port
}

create_database() {
	"$postgres_bin/psql" -q "$POSTGRES/postgres" -c "CREATE DATABASE $1"
}

stop_postgres() {
	if [ -n "${postgres_dir:-}" ]; then
		as_postgres "$postgres_bin/pg_ctl" -s -m immediate -D "$postgres_dir/data" stop || true
		rm -rf "$postgres_dir"
	fi
}
