import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static pgidempotency.Idempotency.outside;

import com.zaxxer.hikari.HikariDataSource;
import java.io.IOException;
import java.sql.Connection;
import java.sql.SQLException;
import javax.sql.DataSource;
import org.junit.jupiter.api.Test;
import pgidempotency.ConnectionFailedException;
import pgidempotency.IdempotencyClient;
import pgidempotency.IdempotencyException;
import pgidempotency.JoiningDataSource;
import pgidempotency.Request;
import pgidempotency.Response;
import pgidempotency.TransactionEndedException;
import pgidempotency.UsageException;

/** The pool joins the key's transaction, and outside() steps out of it. The pool has one connection. */
final class JoiningTest extends Fixture {
    private final DataSource joining = new JoiningDataSource(pool);

    @Test
    void commitsAndUndoesWhatGoesThroughThePool() throws SQLException {
        assertThrows(IOException.class, () -> client.once(request(), tx -> {
            pay(joining, "undone");
            throw new IOException();
        }));
        assertCommitted(null, null);

        IdempotencyClient.of(joining).once(request(), tx -> {
            try (Connection outer = joining.getConnection()) {
                outer.setAutoCommit(false);
                pay(outer, "a");
                try (Connection abandoned = joining.getConnection()) {
                    abandoned.setAutoCommit(false);
                    pay(abandoned, "undone");
                }
                outer.commit();
            }
            assertCommitted(null, null);
            return pay(joining, "b");
        });
        pay(joining, "later");
        assertCommitted("completed", "a b later");
    }

    @Test
    void lendsConnectionsWithThePoolsAutoCommit() throws SQLException {
        pool.setAutoCommit(false);
        client.once(request(), tx -> {
            pay(joining, "never committed");
            try (Connection connection = joining.getConnection()) {
                pay(connection);
                connection.commit();
            }
            return null;
        });
        assertCommitted("completed", "paid");
    }

    @Test
    void nestsACallOnTheSamePool() throws SQLException {
        assertThrows(IOException.class, () -> client.once(request(), tx -> {
            assertTrue(client.firstTime(Request.builder("inner", key).build(), inner -> pay(joining, "undone")));
            assertEquals("completed", client.inspect("inner", key).orElseThrow().state());
            throw new IOException();
        }));
        assertCommitted(null, null);
    }

    @Test
    void refusesAConnectionThatWasTakenBefore() throws SQLException {
        pool.setMaximumPoolSize(2);
        try (Connection early = joining.getConnection()) {
            assertThrows(UsageException.class, () -> client.once(request(), tx -> pay(early)));
            pay(early, "later");
        }
        assertCommitted(null, "later");
    }

    @Test
    void refusesTransactionsThatOverlap() throws SQLException {
        assertThrows(TransactionEndedException.class, () -> client.once(request(), tx -> {
            Connection first = joining.getConnection();
            first.setAutoCommit(false);
            pay(first);
            joining.getConnection().setAutoCommit(false);
            assertThrows(TransactionEndedException.class, first::rollback);
            return null;
        }));
        assertCommitted(null, null);
    }

    @Test
    void neverStoresAResponseWhoseWritesAnotherConnectionHasUndone() throws SQLException {
        for (boolean autoCommit : new boolean[] {true, false}) {
            assertThrows(TransactionEndedException.class, () -> client.once(request(), tx -> {
                try (Connection cursor = joining.getConnection(); Connection writer = joining.getConnection()) {
                    cursor.setAutoCommit(false);
                    query(cursor, "SELECT 1");
                    writer.setAutoCommit(autoCommit);
                    Response response = pay(writer);
                    writer.setAutoCommit(true);
                    return response;
                }
            }));
            assertCommitted(null, null);
        }

        client.once(request(), tx -> {
            tx.setAutoCommit(false);
            pay(joining, "undone on purpose");
            tx.rollback();
            return pay(joining, "paid");
        });
        assertCommitted("completed", "paid");
    }

    @Test
    void stepsOutWithoutWaitingForThePool() throws SQLException {
        assertThrows(IOException.class, () -> client.once(request(), tx -> {
            outside(() -> outside(() -> pay(joining, "audit")));
            client.onceExternal(Request.builder("inner", key).build(), attempt -> pay(attempt.begin(), "mailed"));
            pay(joining, "undone");
            throw new IOException();
        }));
        outside(() -> pay(joining, "no key"));
        assertCommitted("completed", "audit mailed no key");
        assertTrue(client.inspect("shop", key).isEmpty());
    }

    @Test
    void opensItsReserveWithThePoolsCurrentPassword() throws SQLException {
        try (HikariDataSource rotating = new HikariDataSource() {
            @Override
            public String getPassword() {
                return System.getenv("PGPASSWORD");
            }
        }) {
            rotating.setJdbcUrl("jdbc:postgresql://127.0.0.1:" + System.getenv("PGPORT") + "/postgres");
            rotating.setUsername(System.getenv("PGUSER"));
            rotating.setMaximumPoolSize(1);
            DataSource other = new JoiningDataSource(rotating);
            IdempotencyClient.of(other).once(request(), tx -> outside(() -> pay(other, "audit")));
        }
        assertCommitted("completed", "audit");
    }

    @Test
    void takesTheReserveThatItIsGiven() throws SQLException {
        DataSource other = new JoiningDataSource(disguised(pool));
        IdempotencyClient.of(other).withReserve(server()).once(request(), tx -> outside(() -> pay(other, "audit")));
        assertCommitted("completed", "audit");
    }

    @Test
    void saysWhyOutsideCannotGoOn() throws SQLException {
        pay(OBSERVER, "old");
        String update = "UPDATE payments SET note = 'new' WHERE key = ?";
        assertTrue(assertThrows(IdempotencyException.class, () -> client.once(request(), tx -> {
            query(tx, update, key);
            return outside(() -> Response.of(200, query(joining.getConnection(), update, key)));
        })).getMessage().contains("surrounding transaction"));

        assertTrue(assertThrows(ConnectionFailedException.class, () -> IdempotencyClient.of(disguised(pool))
                .once(request(), tx -> outside(() -> pay(tx)))).getMessage().contains("withReserve"));
        assertCommitted(null, "old");
    }
}
