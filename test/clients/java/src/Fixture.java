import static org.junit.jupiter.api.Assertions.assertEquals;

import com.zaxxer.hikari.HikariDataSource;
import java.sql.Connection;
import java.sql.PreparedStatement;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.util.UUID;
import java.util.concurrent.Callable;
import java.util.concurrent.Future;
import java.util.concurrent.FutureTask;
import javax.sql.DataSource;
import org.junit.jupiter.api.AfterEach;
import org.postgresql.ds.PGSimpleDataSource;
import org.springframework.jdbc.datasource.AbstractDataSource;
import pgidempotency.IdempotencyClient;
import pgidempotency.Request;
import pgidempotency.Response;

/** Gives each test a key of its own, and a pool of one connection, which it must leave clean. */
abstract class Fixture {
    /** Sees only what is committed. */
    static final Connection OBSERVER = setUp();

    final String key = UUID.randomUUID().toString();
    final HikariDataSource pool = pool(server(), 1);
    final IdempotencyClient client = IdempotencyClient.of(pool).withPurging(false);

    private static Connection setUp() {
        try {
            Connection connection = server().getConnection();
            query(connection, """
                CREATE TABLE payments (key text, note text);
                CREATE FUNCTION at_commit() RETURNS trigger LANGUAGE plpgsql AS
                    'BEGIN RAISE check_violation; END';
                CREATE CONSTRAINT TRIGGER at_commit AFTER INSERT ON payments DEFERRABLE INITIALLY DEFERRED
                    FOR EACH ROW WHEN (NEW.note = 'refused') EXECUTE FUNCTION at_commit();
                CREATE FUNCTION pay(request jsonb) RETURNS jsonb LANGUAGE sql AS $$
                    INSERT INTO payments VALUES (request ->> 'key', 'paid')
                        RETURNING jsonb_build_object('each', 100 / (request ->> 'shares')::integer) $$""");
            return connection;
        } catch (SQLException error) {
            throw new IllegalStateException(error);
        }
    }

    static PGSimpleDataSource server() {
        PGSimpleDataSource server = TestApplication.server();
        server.setSocketFactory(LossySockets.class.getName());
        return server;
    }

    static HikariDataSource pool(PGSimpleDataSource server, int size) {
        HikariDataSource pool = new HikariDataSource();
        pool.setDataSource(server);
        pool.setMaximumPoolSize(size);
        return pool;
    }

    /** The first value that the SQL gives, if any. */
    static String query(Connection connection, String sql, Object... values) throws SQLException {
        try (PreparedStatement statement = connection.prepareStatement(sql)) {
            for (int i = 0; i < values.length; i++) {
                statement.setObject(i + 1, values[i]);
            }
            ResultSet rows = statement.execute() ? statement.getResultSet() : null;
            return rows != null && rows.next() ? rows.getString(1) : null;
        }
    }

    static void await(Callable<Boolean> condition) throws Exception {
        while (!condition.call()) {
            Thread.sleep(10);
        }
    }

    static <T> Future<T> inBackground(Callable<T> task) {
        FutureTask<T> future = new FutureTask<>(task);
        new Thread(future).start();
        return future;
    }

    static void terminate(String pid) throws SQLException {
        assertEquals("t", query(OBSERVER, "SELECT pg_terminate_backend(?::integer, 60000)", pid));
    }

    static void assertNotLogged(String text) throws SQLException {
        assertEquals("0", query(OBSERVER,
                "SELECT strpos(encode(pg_read_binary_file('server.log'), 'escape'), ?)", text));
    }

    static <T> Response mustNotRun(T given) {
        throw new AssertionError("the work ran");
    }

    /** The pool, but not to be known for HikariCP's. */
    static DataSource disguised(DataSource pool) {
        return new AbstractDataSource() {
            @Override
            public Connection getConnection() throws SQLException {
                return pool.getConnection();
            }

            @Override
            public Connection getConnection(String user, String password) {
                throw new UnsupportedOperationException();
            }
        };
    }

    Request.Builder builder() {
        return Request.builder("shop", key).operation("pay").payload("{\"key\": \"" + key + "\", \"shares\": 4}");
    }

    Request request() {
        return builder().build();
    }

    Response pay(Connection tx) throws SQLException {
        return pay(tx, "paid");
    }

    Response pay(Connection tx, String note) throws SQLException {
        query(tx, "INSERT INTO payments VALUES (?, ?)", key, note);
        return Response.of(201, note);
    }

    /** As code does that knows nothing of keys. */
    Response pay(DataSource source, String note) throws SQLException {
        try (Connection connection = source.getConnection()) {
            return pay(connection, note);
        }
    }

    /** An expression of the key's committed row, or null if there is none. */
    String stored(String expression) throws SQLException {
        return query(OBSERVER, "SELECT " + expression + " FROM idempotency.idempotency_keys WHERE key = ?", key);
    }

    /** What is committed: the key's state, and the notes of its payments in alphabetical order. */
    void assertCommitted(String state, String notes) throws SQLException {
        assertEquals(state, stored("state"));
        assertEquals(notes,
                query(OBSERVER, "SELECT string_agg(note, ' ' ORDER BY note) FROM payments WHERE key = ?", key));
    }

    @AfterEach
    void leavesThePoolClean() throws Exception {
        LossySockets.loseReplyTo(null);
        try (pool) {
            await(() -> pool.getHikariPoolMXBean() == null || pool.getHikariPoolMXBean().getActiveConnections() == 0);
            await(() -> query(OBSERVER, "SELECT 1 FROM pg_stat_activity WHERE state ^@ 'idle in transaction'") == null);
        }
    }
}
