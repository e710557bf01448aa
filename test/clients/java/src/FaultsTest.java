import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;

import java.io.IOException;
import java.sql.Connection;
import java.sql.SQLException;
import java.util.List;
import java.util.concurrent.Future;
import java.util.concurrent.atomic.AtomicReference;
import org.junit.jupiter.api.Test;
import org.postgresql.util.PSQLException;
import pgidempotency.ConnectionFailedException;
import pgidempotency.IdempotencyClient;
import pgidempotency.Outcome;
import pgidempotency.OutcomeUnknownException;
import pgidempotency.Response;

/** A lost connection is an error for one call, which says whether anything may be committed. */
final class FaultsTest extends Fixture {
    @Test
    void failsIfTheConnectionIsLostInTheWork() throws SQLException {
        for (boolean noticed : List.of(false, true)) {
            // Unnoticed, the loss shows only once COMMIT has been sent along with the response.
            Class<? extends SQLException> expected =
                    noticed ? ConnectionFailedException.class : OutcomeUnknownException.class;
            assertThrows(expected, () -> client.once(request(), tx -> {
                pay(tx);
                terminate(query(tx, "SELECT pg_backend_pid()"));
                return noticed ? pay(tx) : null;
            }));
            assertCommitted(null, null);
        }
        assertEquals(Outcome.ACQUIRED, client.once(request(), this::pay).outcome());
    }

    @Test
    void dropsAConnectionThatTimedOut() throws SQLException {
        AtomicReference<String> pid = new AtomicReference<>();
        assertThrows(ConnectionFailedException.class, () -> client.once(request(), tx -> {
            pid.set(query(tx, "SELECT pg_backend_pid()"));
            tx.setNetworkTimeout(Runnable::run, 50);
            return Response.of(200, query(tx, "SELECT pg_sleep(600)"));
        }));
        terminate(pid.get());
        assertEquals(Outcome.ACQUIRED, client.once(request(), this::pay).outcome());
    }

    @Test
    void keepsTheWorksErrorWhenTheRollbackFails() throws SQLException {
        assertThrows(IOException.class, () -> client.once(request(), tx -> {
            terminate(query(tx, "SELECT pg_backend_pid()"));
            throw new IOException();
        }));
        assertEquals(Outcome.ACQUIRED, client.once(request(), this::pay).outcome());
    }

    @Test
    void failsIfThereIsNoConnection() throws SQLException {
        pool.setConnectionTimeout(250);
        pool.setInitializationFailTimeout(60_000);
        Connection taken = pool.getConnection();
        assertThrows(ConnectionFailedException.class, () -> client.once(request(), Fixture::mustNotRun));
        taken.close();
        assertThrows(ConnectionFailedException.class, () -> IdempotencyClient.of(taken).run(request(), "pay"));
    }

    @Test
    void passesOnARefusedCommit() throws SQLException {
        assertEquals("23514", assertThrows(PSQLException.class,
                () -> client.once(request(), tx -> pay(tx, "refused"))).getSQLState());
        assertCommitted(null, null);
    }

    @Test
    void doesNotKnowTheOutcomeOfACommitWithNoReply() throws SQLException {
        LossySockets.loseReplyTo("COMMIT\0");
        assertThrows(OutcomeUnknownException.class, () -> client.once(request(), this::pay));
        assertEquals("paid", client.once(request(), Fixture::mustNotRun).text());
    }

    @Test
    void doesNotKnowTheOutcomeOfARunWithNoReply() throws SQLException {
        LossySockets.loseReplyTo("idempotency.run");
        assertThrows(OutcomeUnknownException.class, () -> client.run(request(), "pay"));
        assertEquals(Outcome.REPLAY, client.run(request(), "pay").outcome());
        assertCommitted("completed", "paid");
    }

    @Test
    void doesNotKnowTheOutcomeOfACommitThatNoStandbyHas() throws Exception {
        Future<?> canceller = inBackground(() -> {
            await(() -> query(OBSERVER,
                    "SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'") != null);
            return null;
        });
        assertThrows(OutcomeUnknownException.class, () -> client.once(request(), tx -> {
            query(tx, "SET LOCAL synchronous_commit = on");
            return pay(tx);
        }));
        canceller.get();
    }
}
