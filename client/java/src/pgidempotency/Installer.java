package pgidempotency;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.io.InputStream;
import java.io.UncheckedIOException;
import java.lang.module.ModuleDescriptor.Version;
import java.sql.SQLException;
import java.sql.Statement;

/** Installs or updates pg_idempotency. Any number of instances may do so at once. */
final class Installer {
    /** The first two parts of the jar's own version. */
    private static final String RELEASE = resource("version.txt").strip().replaceFirst("^(\\d+\\.\\d+).*", "$1");

    /** The lock that the portable script takes. */
    private static final Sql LOCK = Sql.select("pg_catalog.pg_advisory_xact_lock(7594306396727371124)")
            .then("SELECT pg_catalog.pg_get_object_address('schema', '{pg_catalog}', '{}')");

    /** Anyone may ask this, and it runs nothing that another role may have written. Release 1.0 has no version. */
    private static final Sql LOOK = Sql.select("""
            (SELECT extversion FROM pg_catalog.pg_extension WHERE extname = 'pg_idempotency') AS extension,
            (SELECT coalesce(pg_catalog.max(pg_catalog.substring(pg_catalog.pg_get_functiondef(p.oid),
                                                                 '''([0-9]+[.][0-9]+)'''))
                             FILTER (WHERE proname = 'api_version'), '1.0')
               FROM pg_catalog.pg_proc p JOIN pg_catalog.pg_namespace n ON n.oid = pronamespace
              WHERE nspname = 'idempotency' AND proname IN ('claim', 'api_version')
             HAVING pg_catalog.count(*) > 0) AS portable,
            EXISTS (SELECT FROM pg_catalog.pg_proc p JOIN pg_catalog.pg_namespace n ON n.oid = pronamespace
                     WHERE nspname = 'idempotency' AND proname = '_set_access'
                       AND pg_catalog.has_function_privilege('public', p.oid, 'EXECUTE')) AS open,
            EXISTS (SELECT FROM pg_catalog.pg_available_extensions WHERE name = 'pg_idempotency') AS available""");

    /**
     * @param version null if nothing is installed
     * @param open whether the portable edition has lost its rights, as in a dump without them
     */
    private record Found(boolean isExtension, String version, boolean open, boolean available) {
        boolean isCurrent() {
            return version != null && Version.parse(version).compareTo(Version.parse(RELEASE)) >= 0;
        }

        Installation after(String action) {
            return new Installation(isExtension ? "extension" : "portable", version, action);
        }
    }

    private final Session session;

    private Installer(Session session) {
        this.session = session;
    }

    static Installation install(Database database, boolean update) throws SQLException {
        try (Transaction transaction = new Transaction(database.open())) {
            // At this level we see what another instance did while we waited for the lock.
            transaction.begin(Isolation.READ_COMMITTED, new Sql("SELECT"), row -> null);
            Installation installation = new Installer(transaction.session()).install(update);
            transaction.end();
            return installation;
        }
    }

    static UpdateRequiredException updateRequired(String found, SQLException cause) {
        return new UpdateRequiredException("this package needs pg_idempotency " + RELEASE + ", and the database has "
                + found + ": update it as its owner, with install(true)", "42883", cause);
    }

    private Installation install(boolean update) throws SQLException {
        Found found = look();
        if (found.version() == null || found.open() || update && !found.isCurrent()) {
            session.query(LOCK, row -> null);
            found = look();
        }
        if (found.isCurrent() && found.open()) {
            runPortableScript();
            return found.after("repaired");
        }
        if (found.isCurrent()) {
            return found.after("none");
        }
        if (found.version() != null && !update) {
            throw updateRequired(found.version(), null);
        }

        if (found.isExtension()) {
            session.execute("ALTER EXTENSION pg_idempotency UPDATE");
        } else if (found.version() != null || !found.available() || !createExtension()) {
            runPortableScript();
        }
        Found result = look();
        if (!result.isCurrent()) {
            throw new UpdateRequiredException("the server lacks the files of pg_idempotency " + RELEASE
                    + ": install its package there first", "42883", null);
        }
        if (found.version() != null) {
            session.query(Sql.select("idempotency.update_access()"), row -> null);
        }
        return result.after(found.version() == null ? "installed" : "updated");
    }

    private Found look() throws SQLException {
        return session.query(LOOK, row -> {
            String extension = row.getString("extension");
            return new Found(extension != null, extension != null ? extension : row.getString("portable"),
                    extension == null && row.getBoolean("open"), row.getBoolean("available"));
        });
    }

    /** False if this role may not. */
    private boolean createExtension() throws SQLException {
        try {
            session.execute("SAVEPOINT pgidem_install; CREATE EXTENSION pg_idempotency");
            return true;
        } catch (SQLException error) {
            if (!"42501".equals(error.getSQLState())) {
                throw error;
            }
            session.execute("ROLLBACK TO SAVEPOINT pgidem_install");
            return false;
        }
    }

    private void runPortableScript() throws SQLException {
        try (Statement statement = session.connection().createStatement()) {
            statement.setEscapeProcessing(false);
            statement.execute(resource("portable.sql"));
        }
    }

    private static String resource(String name) {
        try (InputStream stream = Installer.class.getResourceAsStream(name)) {
            return new String(stream.readAllBytes(), UTF_8);
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }
}
