#!/usr/bin/env bash
# Drivers look for placeholders and escapes in the SQL that they are given.  The
# portable script must reach the server as it is.
set -euo pipefail
. test/tools/checks.sh

work=$(mktemp -d)

# Each driver runs the files that it is given, in the database PGDATABASE.
knex() {
	NODE_PATH=test/release/migrations/node_modules node - "$@" <<'END'
const knex = require('knex')({ client: 'pg', connection: { host: '127.0.0.1' } });

(async () => {
  for (const file of process.argv.slice(2)) {
    await knex.transaction((migration) => migration.raw(require('node:fs').readFileSync(file, 'utf8')));
  }
})().finally(() => knex.destroy());
END
}

psycopg() {
	/usr/bin/python3 - "$@" <<'END'
import pathlib, psycopg, sys

with psycopg.connect() as connection:
    for file in sys.argv[1:]:
        connection.execute(pathlib.Path(file).read_text())
END
}

cat >"$work/Migrate.java" <<'END'
class Migrate {
    public static void main(String[] args) throws Exception {
        var env = System.getenv();
        var url = "jdbc:postgresql://127.0.0.1:" + env.get("PGPORT") + "/" + env.get("PGDATABASE");
        try (var connection = java.sql.DriverManager.getConnection(url, env.get("PGUSER"), env.get("PGPASSWORD"))) {
            for (int i = 1; i < args.length; i++) {
                var script = java.nio.file.Files.readString(java.nio.file.Path.of(args[i]));
                if (args[0].equals("prepared")) {
                    connection.prepareStatement(script).execute();
                } else {
                    connection.createStatement().execute(script);
                }
            }
        }
    }
}
END
javac "$work/Migrate.java"

jdbc() {
	java -cp "/usr/share/java/postgresql.jar:$work" Migrate plain "$@"
}

jdbc_prepared() {
	java -cp "/usr/share/java/postgresql.jar:$work" Migrate prepared "$@"
}

definitions() {
	sql "SELECT proname, md5(pg_get_functiondef(oid)) FROM pg_proc
		WHERE pronamespace = 'idempotency'::regnamespace ORDER BY 1, 2" "$@"
}

# Knex takes one for a parameter even inside quotes.
is "$(grep -n '?' sql/portable.sql)" '' 'there is no question mark'
is "$(LC_ALL=C grep -nP '[^ -~]' sql/portable.sql)" '' 'nor anything that depends on an encoding'

sql "CREATE ROLE owner LOGIN PASSWORD '$PGPASSWORD'"
psql -Xq -v ON_ERROR_STOP=1 -f sql/portable.sql
expected=$(definitions)

# migrate DRIVER NAME FILE...
migrate() {
	local database=$1_$2
	createdb --template=template0 --owner=owner "$database"
	PGUSER=owner PGDATABASE=$database succeeds "$1: $2" "$1" "${@:3}"
	is "$(definitions -d "$database")" "$expected" "$1: $2: the functions are as psql makes them"
}

for driver in knex psycopg jdbc jdbc_prepared; do
	migrate "$driver" twice sql/portable.sql sql/portable.sql
	migrate "$driver" update sql/released/portable--1.1.sql sql/portable.sql
done

done_testing
