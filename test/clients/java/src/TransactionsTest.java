import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertSame;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import com.zaxxer.hikari.HikariDataSource;
import java.io.IOException;
import java.sql.Connection;
import java.sql.PreparedStatement;
import java.sql.SQLException;
import java.sql.Savepoint;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicReference;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;
import org.junit.jupiter.params.provider.MethodSource;
import org.junit.jupiter.params.provider.ValueSource;
import org.postgresql.PGConnection;
import org.postgresql.core.BaseConnection;
import org.postgresql.ds.PGSimpleDataSource;
import org.postgresql.jdbc.AutoSave;
import org.postgresql.util.PSQLException;
import org.springframework.jdbc.datasource.SingleConnectionDataSource;
import pgidempotency.Action;
import pgidempotency.IdempotencyClient;
import pgidempotency.Isolation;
import pgidempotency.Outcome;
import pgidempotency.Request;
import pgidempotency.Response;
import pgidempotency.TransactionEndedException;
import pgidempotency.UsageException;
import pgidempotency.Work;

/** Whose transaction it is, and what the work may do with it. */
final class TransactionsTest extends Fixture {
    @Test
    void commitsOnAnIdleConnectionAndLeavesAutoCommitOn() throws SQLException {
        try (Connection connection = server().getConnection()) {
            IOException thrown = new IOException();
            assertSame(thrown, assertThrows(IOException.class, () -> IdempotencyClient.of(connection)
                    .once(request(), tx -> {
                        pay(tx);
                        throw thrown;
                    })));
            assertTrue(connection.getAutoCommit());
            assertCommitted(null, null);

            IdempotencyClient.of(connection).once(request(), this::pay);
            assertTrue(connection.getAutoCommit());
            assertCommitted("completed", "paid");
        }
    }

    @ParameterizedTest
    @ValueSource(strings = {"once", "firstTime", "run", "onceExternal"})
    void commitsForAPoolWhoseAutoCommitIsOff(String name) throws SQLException {
        try (Connection connection = server().getConnection()) {
            connection.setAutoCommit(false);
            call(name, IdempotencyClient.of(new SingleConnectionDataSource(connection, true)));
            assertFalse(connection.getAutoCommit());
            assertCommitted("completed", "paid");
        }
    }

    @ParameterizedTest
    @ValueSource(strings = {"once", "firstTime", "run", "onceExternal"})
    void refusesAPoolsConnectionThatIsInATransaction(String name) throws Exception {
        try (HikariDataSource begun = pool(server(), 1)) {
            begun.setAutoCommit(false);
            begun.setConnectionInitSql("SELECT 1");
            assertThrows(UsageException.class, () -> call(name, IdempotencyClient.of(begun)));
        }
        await(() -> query(OBSERVER, "SELECT 1 FROM pg_stat_activity WHERE state ^@ 'idle in transaction'") == null);
        assertCommitted(null, null);

        pool.setAutoCommit(false);
        pool.setConnectionInitSql("SELECT 1");
        pool.setIsolateInternalQueries(true);
        call(name, client);
        assertCommitted("completed", "paid");
    }

    @ParameterizedTest
    @ValueSource(strings = {"once", "firstTime", "run"})
    void joinsTheCallersTransaction(String name) throws SQLException {
        try (Connection connection = server().getConnection()) {
            connection.setAutoCommit(false);
            call(name, IdempotencyClient.of(connection));
            assertCommitted(null, null);
            connection.rollback();

            pay(connection, "before");
            call(name, IdempotencyClient.of(connection));
            assertFalse(connection.getAutoCommit());
            assertCommitted(null, null);
            connection.commit();
            assertCommitted("completed", "before paid");
        }
    }

    @Test
    void undoesOnlyItsOwnPartOfATransactionBegunInSql() throws SQLException {
        try (Connection connection = server().getConnection()) {
            IdempotencyClient joining = IdempotencyClient.of(connection);
            query(connection, "BEGIN");
            pay(connection, "before");
            assertThrows(PSQLException.class, () -> joining.once(request(), tx -> {
                pay(tx);
                return Response.of(200, query(tx, "SELECT 1 / 0"));
            }));
            assertThrows(PSQLException.class, () -> joining.run(request(), "absent"));
            assertThrows(UsageException.class, () -> joining.onceExternal(request(), Fixture::mustNotRun));
            query(connection, "COMMIT");
            assertCommitted(null, "before");

            assertThrows(PSQLException.class, () -> query(connection, "BEGIN; SELECT 1 / 0"));
            assertThrows(UsageException.class, () -> joining.once(request(), Fixture::mustNotRun));
            query(connection, "ROLLBACK");
        }
    }

    @Test
    void nestsTheWorksOwnTransactions() throws SQLException {
        client.once(request(), tx -> {
            pay(tx, "a");
            tx.setAutoCommit(false);
            pay(tx, "undone");
            assertThrows(PSQLException.class, () -> query(tx, "SELECT 1 / 0"));
            tx.rollback();

            pay(tx, "b");
            Savepoint savepoint = tx.setSavepoint();
            pay(tx, "undone");
            tx.rollback(savepoint);
            query(tx, "SAVEPOINT mine; SELECT 1");
            query(tx, "ROLLBACK WORK TO mine");
            tx.commit();
            assertCommitted(null, null);

            pay(tx, "c");
            tx.setAutoCommit(true);
            tx.close();
            return pay(tx, "d");
        });
        assertCommitted("completed", "a b c d");
    }

    @Test
    void nestsAnotherCall() throws SQLException {
        Request inner = Request.builder("inner", "for " + key).build();
        client.once(request(), tx -> {
            IdempotencyClient nested = IdempotencyClient.of(tx);
            assertThrows(IOException.class, () -> nested.once(inner, innerTx -> {
                pay(innerTx, "undone");
                throw new IOException();
            }));
            assertEquals(Outcome.IN_PROGRESS, nested.once(request(), Fixture::mustNotRun).outcome());
            assertThrows(UsageException.class, () -> nested.onceExternal(inner, Fixture::mustNotRun));
            return nested.once(inner, this::pay).outcome() == Outcome.ACQUIRED ? pay(tx, "outer") : null;
        });
        assertCommitted("completed", "outer paid");
    }

    static Stream<Action<SQLException>> endings() {
        return Stream.of(
                Connection::commit,
                Connection::rollback,
                tx -> query(tx, "COMMIT"),
                tx -> query(tx, " /* one */ -- two\n; end"),
                tx -> tx.createStatement().addBatch("Rollback And Chain"),
                tx -> query(tx, "SELECT 1; ROLLBACK"),
                tx -> query(tx, "/* a /* b /* c */ */ it's */ COMMIT"),
                tx -> query(tx, "-- a\rCOMMIT"),
                tx -> query(tx, "CREATE PROCEDURE pg_temp.nothing() BEGIN ATOMIC END; END"),
                tx -> query(tx, "BEGIN; SELECT ';', E'\\'', $$'$$ AS \"'\"; /* ' */ COMMIT"),
                tx -> tx.createStatement().executeQuery("SELECT").getStatement().getConnection().commit(),
                tx -> tx.getMetaData().getConnection().unwrap(Connection.class).commit(),
                tx -> tx.unwrap(BaseConnection.class).rollback());
    }

    @ParameterizedTest
    @MethodSource("endings")
    void stopsWorkThatEndsTheTransaction(Action<SQLException> ending) throws SQLException {
        assertThrows(TransactionEndedException.class, () -> client.once(request(), tx -> {
            PreparedStatement prepared = tx.prepareStatement("INSERT INTO payments VALUES ('" + key + "', 'after')");
            pay(tx);
            assertThrows(TransactionEndedException.class, () -> {
                ending.run(tx);
                prepared.execute();
            });
            assertThrows(TransactionEndedException.class, () -> pay(tx));
            return null;
        }));
        assertCommitted(null, null);
    }

    @ParameterizedTest
    @ValueSource(strings = {"SELECT '; COMMIT', E'\\'; END' AS \"; END\" -- ; END", "DO $x$ BEGIN PERFORM 1; END $x$",
        "DO $\u00e9$ BEGIN PERFORM 1; END $\u00e9$", "SAVEPOINT mine; ROLLBACK /* why */ TO mine",
        "SELECT 1 /* /* */ ; ABORT */; SELECT 2",
        "CREATE FUNCTION pg_temp.one() RETURNS integer BEGIN ATOMIC SELECT 1; END"})
    void allowsWhatOnlyLooksLikeAnEnding(String sql) throws SQLException {
        client.once(request(), tx -> {
            query(tx, sql);
            return pay(tx);
        });
        assertCommitted("completed", "paid");
    }

    static Stream<Action<SQLException>> spoilings() {
        return Stream.of(
                tx -> query(tx.unwrap(BaseConnection.class), "ROLLBACK AND CHAIN"),
                tx -> assertThrows(PSQLException.class, () -> query(tx, "SELECT 1 / 0")),
                tx -> {
                    tx.setAutoCommit(false);
                    query(tx, "SELECT 1");
                });
    }

    @ParameterizedTest
    @MethodSource("spoilings")
    void commitsNothingOfATransactionThatTheWorkSpoiled(Action<SQLException> spoiling) throws SQLException {
        assertThrows(TransactionEndedException.class, () -> client.once(request(), tx -> {
            spoiling.run(tx);
            return null;
        }));
        assertThrows(TransactionEndedException.class, () -> client.firstTime(request(), spoiling));
        assertCommitted(null, null);
    }

    @Test
    void refusesStatementsOnceTheCallHasEnded() throws SQLException {
        try (Connection connection = server().getConnection()) {
            AtomicReference<PreparedStatement> kept = new AtomicReference<>();
            AtomicReference<Connection> given = new AtomicReference<>();
            connection.setAutoCommit(false);
            IdempotencyClient.of(connection).once(request(), tx -> {
                given.set(tx);
                kept.set(tx.prepareStatement("SELECT 1"));
                return pay(tx);
            });

            assertThrows(UsageException.class, () -> pay(given.get()));
            assertThrows(UsageException.class, kept.get()::execute);
            assertTrue(given.get().isClosed());
            connection.commit();
            assertCommitted("completed", "paid");
        }
    }

    @ParameterizedTest
    @ValueSource(booleans = {false, true})
    void keepsItsSavepointsBesideTheDriversAutosave(boolean cleanup) throws SQLException {
        PGSimpleDataSource server = server();
        server.setAutosave(AutoSave.ALWAYS);
        server.setCleanupSavepoints(cleanup);
        try (Connection connection = server.getConnection()) {
            connection.setAutoCommit(false);
            pay(connection, "before");
            assertThrows(IOException.class, () -> IdempotencyClient.of(connection).once(request(), tx -> {
                pay(tx);
                throw new IOException();
            }));
            connection.commit();
            assertCommitted(null, "before");

            IdempotencyClient.of(connection).once(request(), tx -> {
                assertThrows(PSQLException.class, () -> query(tx, "SELECT 1 / 0"));
                tx.setAutoCommit(false);
                pay(tx, "undone");
                tx.rollback();
                tx.setAutoCommit(true);
                return pay(tx);
            });
            connection.commit();
            assertCommitted("completed", "before paid");
            assertEquals(AutoSave.ALWAYS, connection.unwrap(PGConnection.class).getAutosave());
        }
    }

    @ParameterizedTest
    @EnumSource(AutoSave.class)
    void makesTheCallersCommitImpossibleIfItsRollbackFails(AutoSave autosave) throws SQLException {
        PGSimpleDataSource server = server();
        server.setAutosave(autosave);
        try (Connection connection = server.getConnection()) {
            connection.setAutoCommit(false);
            Savepoint earlier = connection.setSavepoint();
            assertThrows(IOException.class, () -> IdempotencyClient.of(connection).once(request(), tx -> {
                pay(tx);
                connection.releaseSavepoint(earlier);
                throw new IOException();
            }));
            assertThrows(SQLException.class, connection::commit);
        }
        assertCommitted(null, null);
    }

    @Test
    void saysHowToGoOnAfterAFailedStatement() {
        String message = assertThrows(TransactionEndedException.class, () -> client.once(request(), tx -> {
            assertThrows(PSQLException.class, () -> query(tx, "SELECT 1 / 0"));
            return pay(tx);
        })).getMessage();
        assertTrue(message.contains("nested transaction") && message.contains("outside"));
    }

    @Test
    void runsItsOwnTransactionAgainAfterASerializationFailure() throws SQLException {
        query(OBSERVER, "INSERT INTO payments VALUES (?, 'old')", key);
        AtomicInteger runs = new AtomicInteger();
        Work<Connection, SQLException> conflicting = tx -> {
            if (runs.incrementAndGet() % 4 != 0) {
                query(OBSERVER, "UPDATE payments SET note = note WHERE key = ?", key);
            }
            try {
                query(tx, "UPDATE payments SET note = 'new' WHERE key = ?", key);
            } catch (SQLException error) {
                throw new IllegalStateException("as a framework wraps it", error);
            }
            return null;
        };

        Request.Builder strict = builder().isolation(Isolation.REPEATABLE_READ);
        assertThrows(IllegalStateException.class, () -> client.once(strict.retries(1).build(), conflicting));
        assertEquals(2, runs.get());
        client.once(strict.retries(1).build(), conflicting);
        assertEquals(4, runs.get());
        assertCommitted("completed", "new");

        try (Connection callers = server().getConnection()) {
            query(callers, "BEGIN ISOLATION LEVEL REPEATABLE READ");
            assertThrows(IllegalStateException.class,
                    () -> IdempotencyClient.of(callers).once(Request.builder("other", key).build(), conflicting));
            assertEquals(5, runs.get());
        }
    }

    private void call(String name, IdempotencyClient by) throws SQLException {
        switch (name) {
            case "once" -> by.once(request(), this::pay);
            case "firstTime" -> by.firstTime(request(), this::pay);
            case "run" -> by.run(request(), "pay");
            default -> by.onceExternal(request(), attempt -> pay(OBSERVER));
        }
    }
}
