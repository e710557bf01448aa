import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.IOException;
import java.sql.Connection;
import java.sql.SQLException;
import java.time.Duration;
import java.util.concurrent.Future;
import java.util.concurrent.atomic.AtomicReference;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;
import pgidempotency.Attempt;
import pgidempotency.IdempotencyClient;
import pgidempotency.LeaseLostException;
import pgidempotency.Outcome;
import pgidempotency.OutcomeUnknownException;
import pgidempotency.Request;
import pgidempotency.Response;
import pgidempotency.UsageException;

/** Work outside the database. */
final class ExternalTest extends Fixture {
    private static final Duration SHORT = Duration.ofMillis(150);

    @Test
    void commitsItsClaimFirstAndGivesTheDerivedKey() throws SQLException {
        AtomicReference<Attempt> kept = new AtomicReference<>();
        client.onceExternal(request(), attempt -> {
            kept.set(attempt);
            assertCommitted("processing", null);
            assertEquals(stored("idempotency.derive_key(scope, key)"), attempt.derivedKey().toString());
            assertEquals(stored("idempotency.derive_key(scope, key, 'mail')"), attempt.derivedKey("mail").toString());
            return Response.of(402, "declined").asFailure();
        });

        assertCommitted("failed", null);
        assertEquals("declined", client.onceExternal(request(), Fixture::mustNotRun).text());
        assertThrows(UsageException.class, () -> kept.get().saveCheckpoint("1"));
    }

    @Test
    void refusesAConnectionWithAutoCommitOff() throws SQLException {
        try (Connection connection = server().getConnection()) {
            connection.setAutoCommit(false);
            assertThrows(UsageException.class,
                    () -> IdempotencyClient.of(connection).onceExternal(request(), Fixture::mustNotRun));
            assertCommitted(null, null);
        }
    }

    @Test
    void renewsWhileOthersQueueForThePool() throws Exception {
        AtomicReference<Future<Connection>> queued = new AtomicReference<>();
        client.onceExternal(builder().lease(SHORT).build(), attempt -> {
            queued.set(inBackground(pool::getConnection));
            await(() -> pool.getHikariPoolMXBean().getThreadsAwaitingConnection() == 1);
            awaitRenewals(3);
            return null;
        });
        queued.get().get().close();
        assertCommitted("completed", null);
    }

    @Test
    void renewsALeaseThatTheServerChose() throws Exception {
        query(OBSERVER, "INSERT INTO idempotency.policies (operation, lease) VALUES (?, '150 ms')", key);
        client.onceExternal(builder().operation(key).build(), attempt -> {
            awaitRenewals(3);
            assertEquals("t", stored("lease_until < clock_timestamp() + '150 ms'"));
            return null;
        });
    }

    @Test
    void goesOnWithAnotherConnection() throws Exception {
        String pid;
        try (Connection only = pool.getConnection()) {
            pid = query(only, "SELECT pg_backend_pid()");
        }
        client.onceExternal(builder().lease(SHORT).build(), attempt -> {
            terminate(pid);
            awaitRenewals(1);
            return null;
        });
        assertCommitted("completed", null);
    }

    @ParameterizedTest
    @ValueSource(strings = {"idempotency.claim", "idempotency.complete"})
    void sendsAgainWhatGotNoReply(String call) throws SQLException {
        LossySockets.loseReplyTo(call);
        assertEquals(Outcome.ACQUIRED, client.onceExternal(request(), attempt -> pay(OBSERVER)).outcome());
        assertTrue(LossySockets.hasLostIt());
        assertCommitted("completed", "paid");
    }

    @Test
    void doesNotKnowTheOutcomeWithoutAnotherConnection() throws SQLException {
        try (Connection connection = server().getConnection()) {
            String pid = query(connection, "SELECT pg_backend_pid()");
            assertThrows(OutcomeUnknownException.class, () -> IdempotencyClient.of(connection)
                    .onceExternal(request(), attempt -> {
                        terminate(pid);
                        return null;
                    }));
            assertCommitted("processing", null);
        }
    }

    @Test
    void leavesTheKeyInDoubtIfTheWorkThrows() throws Exception {
        assertThrows(IOException.class, () -> client.onceExternal(builder().lease(SHORT).build(), attempt -> {
            throw new IOException();
        }));
        await(() -> client.onceExternal(request(), Fixture::mustNotRun).outcome() == Outcome.IN_DOUBT);
    }

    @Test
    void resumesFromACheckpointAfterATakeover() throws Exception {
        Request request = builder().lease(SHORT).takeover(true).maxWait(Duration.ofMinutes(2)).build();
        assertThrows(IOException.class, () -> client.onceExternal(request, attempt -> {
            attempt.saveCheckpoint("{\"step\": 1}");
            throw new IOException();
        }));
        assertEquals("2 {\"step\": 1}", client.onceExternal(request,
                attempt -> Response.of(200, attempt.number() + " " + attempt.checkpoint())).text());
    }

    @Test
    void freesTheKeyOnlyWhenTheWorkSaysSo() throws SQLException {
        assertThrows(IOException.class, () -> client.onceExternal(request(), attempt -> {
            attempt.release();
            throw new IOException();
        }));
        assertEquals(503, client.onceExternal(request(), attempt -> {
            attempt.release();
            return Response.of(503, "later");
        }).status());
        assertCommitted("released", null);
        assertEquals("2", stored("attempt"));
    }

    @Test
    void saysThatTheLeaseWasLost() {
        assertThrows(LeaseLostException.class, () -> client.onceExternal(builder().lease(SHORT).build(), attempt -> {
            stored("idempotency.release(scope, key, token)");
            IdempotencyClient.of(server()).once(request(), this::pay);
            await(attempt::isLost);
            return null;
        }));
    }

    private void awaitRenewals(int count) throws Exception {
        for (int i = 0; i < count; i++) {
            String deadline = stored("lease_until");
            await(() -> !deadline.equals(stored("lease_until")));
        }
    }
}
