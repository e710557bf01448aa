import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.nio.file.Files;
import java.nio.file.Path;
import java.sql.Connection;
import java.sql.SQLException;
import java.sql.Statement;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.Future;
import java.util.stream.Stream;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;
import org.postgresql.ds.PGSimpleDataSource;
import pgidempotency.IdempotencyClient;
import pgidempotency.Installation;
import pgidempotency.NotInstalledException;
import pgidempotency.Request;
import pgidempotency.UpdateRequiredException;

/** Installing, updating and purging, each in a database of its own. */
final class InstallTest extends Fixture {
    private static final String EDITION = System.getenv("EDITION");

    private final String name = "db" + key.replace("-", "");
    private final PGSimpleDataSource database = server();
    private final IdempotencyClient owner = IdempotencyClient.of(database).withPurging(false);

    /** Only a superuser can create the extension. */
    @BeforeEach
    void createDatabase() throws SQLException {
        query(OBSERVER, "CREATE ROLE " + name + " LOGIN PASSWORD 'test'"
                + (EDITION.equals("extension") ? " SUPERUSER" : ""));
        query(OBSERVER, "CREATE DATABASE " + name + " TEMPLATE template0 OWNER " + name);
        database.setDatabaseName(name);
        database.setUser(name);
        database.setPassword("test");
    }

    @Test
    void installsOnceForManyInstances() throws Exception {
        assertThrows(NotInstalledException.class, () -> owner.once(request(), Fixture::mustNotRun));
        List<Future<Installation>> instances = Stream.generate(() -> inBackground(owner::install)).limit(3).toList();
        List<String> actions = new ArrayList<>();
        for (Future<Installation> instance : instances) {
            assertEquals(EDITION + " " + current(), instance.get().edition() + " " + instance.get().version());
            actions.add(instance.get().action());
        }
        assertEquals(List.of("installed", "none", "none"), actions.stream().sorted().toList());

        if (EDITION.equals("portable")) {
            try (Connection connection = database.getConnection()) {
                query(connection, "GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA idempotency TO PUBLIC");
            }
            assertEquals("repaired", owner.install().action());
        }

        query(OBSERVER, "CREATE ROLE no_rights LOGIN PASSWORD 'test'");
        database.setUser("no_rights");
        assertEquals("none", owner.install(true).action());
    }

    @ParameterizedTest
    @ValueSource(strings = {"1.0", "1.1"})
    void updatesOnlyIfAsked(String release) throws Exception {
        try (Connection connection = database.getConnection(); Statement statement = connection.createStatement()) {
            statement.execute(EDITION.equals("portable")
                    ? Files.readString(Path.of("sql/released/portable--" + release + ".sql"))
                    : "CREATE EXTENSION pg_idempotency VERSION '" + release + "'");
            statement.execute("SELECT idempotency.first_time('shop', 'old')");
        }
        assertThrows(UpdateRequiredException.class, () -> owner.listKeys("shop"));
        assertTrue(assertThrows(UpdateRequiredException.class, owner::install).getMessage().contains("has " + release));

        assertEquals(new Installation(EDITION, current(), "updated"), owner.install(true));
        assertFalse(owner.firstTimeExternal(Request.builder("shop", "old").build(), Fixture::mustNotRun));
    }

    @Test
    void purgesWhereNoWorkerDoes() throws Exception {
        owner.install();
        String expired = "SELECT count(idempotency.first_time('old', n::text, ttl => '1 us'))"
                + " FROM generate_series(1, 2100) n";
        try (Connection connection = database.getConnection()) {
            query(connection, expired);
            owner.once(request(), tx -> null);
            assertEquals(2100, owner.purge());

            if (EDITION.equals("portable")) {
                query(connection, expired);
                owner.withPurging(true).once(request(), Fixture::mustNotRun);
                await(() -> query(connection, "SELECT count(*) FROM idempotency.idempotency_keys").equals("1"));
            }
        }
    }

    private static String current() throws SQLException {
        return query(OBSERVER, "SELECT idempotency.api_version()");
    }
}
