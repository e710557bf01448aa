import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertSame;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import com.zaxxer.hikari.HikariDataSource;
import java.io.IOException;
import java.sql.Connection;
import java.sql.SQLException;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.Future;
import java.util.concurrent.atomic.AtomicReference;
import java.util.stream.IntStream;
import javax.sql.DataSource;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;
import org.postgresql.ds.PGSimpleDataSource;
import pgidempotency.Answer;
import pgidempotency.Attempt;
import pgidempotency.IdempotencyClient;
import pgidempotency.Isolation;
import pgidempotency.JoiningDataSource;
import pgidempotency.LeaseLostException;
import pgidempotency.Outcome;
import pgidempotency.OutcomeUnknownException;
import pgidempotency.ReconcileOptions;
import pgidempotency.Reconciled;
import pgidempotency.Request;
import pgidempotency.Response;
import pgidempotency.UnfinishedException;
import pgidempotency.UsageException;

/** Work outside the database. */
final class ExternalTest extends Fixture {
    private static final Duration SHORT = Duration.ofMillis(150);
    private static final int LEASES = 12;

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

    @ParameterizedTest
    @ValueSource(booleans = {true, false})
    void renewsManyLeasesOnFewConnectionsWhileThePoolIsBusy(boolean hikari) throws Exception {
        PGSimpleDataSource server = server();
        server.setApplicationName(key);
        try (HikariDataSource small = pool(server, 2)) {
            IdempotencyClient busy = IdempotencyClient.of(hikari ? small : disguised(small)).withPurging(false);
            CountDownLatch working = new CountDownLatch(LEASES);
            CountDownLatch done = new CountDownLatch(1);
            List<Future<Answer>> calls = IntStream.range(0, LEASES).mapToObj(i -> inBackground(
                    () -> busy.onceExternal(Request.builder("many " + i, key).lease(SHORT).build(), attempt -> {
                        working.countDown();
                        done.await();
                        return null;
                    }))).toList();
            working.await();

            List<Connection> taken = hikari ? List.of(small.getConnection(), small.getConnection())
                    : List.of(small.getConnection());
            String mark = query(OBSERVER, "SELECT clock_timestamp() + '500 ms'");
            await(() -> "t".equals(query(OBSERVER, "SELECT min(lease_until) > ?::timestamptz"
                    + " FROM idempotency.idempotency_keys WHERE key = ?", mark, key)));
            assertEquals("t", query(OBSERVER, "SELECT count(*) <= ? FROM pg_stat_activity WHERE application_name = ?",
                    hikari ? 4 : 2, key));

            for (Connection connection : taken) {
                connection.close();
            }
            done.countDown();
            for (Future<Answer> call : calls) {
                assertEquals(Outcome.ACQUIRED, call.get().outcome());
            }
            await(() -> small.getHikariPoolMXBean().getActiveConnections() == 0);
        }
        await(() -> query(OBSERVER, "SELECT 1 FROM pg_stat_activity WHERE application_name = ?", key) == null);
    }

    @Test
    void commitsWhatFollowsBeginWithTheResponse() throws SQLException {
        DataSource joining = new JoiningDataSource(pool);
        client.onceExternal(request(), attempt -> {
            assertSame(attempt.begin(), attempt.begin());
            pay(joining, "paid");
            assertEquals(stored("idempotency.derive_key(scope, key, 'mail')"), attempt.derivedKey("mail").toString());
            assertThrows(UsageException.class, () -> attempt.saveCheckpoint("1"));
            assertCommitted("processing", null);
            return Response.json(402, "{}");
        });
        assertCommitted("failed", "paid");
    }

    @Test
    void undoesWhatFollowsBeginIfTheWorkThrowsOrReleases() throws SQLException {
        client.onceExternal(request(), attempt -> {
            attempt.release();
            return pay(attempt.begin());
        });
        assertCommitted("released", null);
        assertThrows(IOException.class, () -> IdempotencyClient.of(disguised(pool)).onceExternal(request(), attempt -> {
            pay(attempt.begin());
            throw new IOException();
        }));
        assertCommitted("processing", null);
    }

    /** The renewal has written the row and not yet committed, so a snapshot that is taken now is stale. */
    @Test
    void drainsTheRenewalBeforeItsTransactionBegins() throws Exception {
        query(OBSERVER, """
            CREATE FUNCTION hold() RETURNS trigger LANGUAGE plpgsql SET lock_timeout = 0 AS
                'BEGIN PERFORM pg_advisory_xact_lock_shared(42); RETURN NULL; END';
            CREATE TABLE renewals (n integer);
            CREATE CONSTRAINT TRIGGER hold AFTER INSERT ON renewals DEFERRABLE INITIALLY DEFERRED
                FOR EACH ROW EXECUTE FUNCTION hold();
            ALTER FUNCTION idempotency.extend RENAME TO real_extend;
            CREATE FUNCTION idempotency.extend(text, text, uuid, interval) RETURNS timestamptz LANGUAGE sql AS
                'INSERT INTO public.renewals VALUES (1); SELECT idempotency.real_extend($1, $2, $3, $4)';
            SELECT pg_advisory_lock(42)""");
        Thread worker = Thread.currentThread();
        try {
            client.onceExternal(builder().lease(SHORT).isolation(Isolation.REPEATABLE_READ).build(), attempt -> {
                await(() -> lockWaits() == 1);
                inBackground(() -> {
                    await(() -> worker.getState() == Thread.State.WAITING || lockWaits() == 2);
                    return query(OBSERVER, "SELECT pg_advisory_unlock(42)");
                });
                return pay(attempt.begin());
            });
        } finally {
            query(OBSERVER, "DROP FUNCTION idempotency.extend;"
                    + " ALTER FUNCTION idempotency.real_extend RENAME TO extend");
        }
        assertCommitted("completed", "paid");
    }

    @Test
    void firstTimeExternalRaisesUnlessTheWorkIsDone() throws Exception {
        Request message = builder().maxWait(Duration.ZERO).build();
        assertThrows(UnfinishedException.class, () -> client.firstTimeExternal(message, Attempt::release));
        assertThrows(IOException.class, () -> client.firstTimeExternal(builder().takeover(true).build(), attempt -> {
            throw new IOException();
        }));
        assertTrue(client.firstTimeExternal(message, attempt -> {
            assertThrows(UnfinishedException.class, () -> client.firstTimeExternal(message, Fixture::mustNotRun));
            pay(attempt.begin());
        }));
        assertFalse(client.firstTimeExternal(message, Fixture::mustNotRun));
        assertCommitted("completed", "paid");
        assertEquals("30", stored("round(extract(epoch FROM expires_at - now()) / 86400)"));
        client.eraseScope("shop");
        assertFalse(client.firstTimeExternal(message, Fixture::mustNotRun));

        Request other = Request.builder(key, "other").lease(SHORT).build();
        assertThrows(IOException.class, () -> client.firstTimeExternal(other, attempt -> {
            throw new IOException();
        }));
        assertThrows(UnfinishedException.class, () -> client.firstTimeExternal(other, Fixture::mustNotRun));
        client.eraseScope(key);
        assertThrows(UnfinishedException.class, () -> client.firstTimeExternal(other, Fixture::mustNotRun));
    }

    @Test
    void reconcilesTheKeysOfOneOperation() throws Exception {
        for (String name : List.of("paid", "nothing", "unknown", "foreign")) {
            query(OBSERVER, "SELECT idempotency.claim(?, ?, NULL, ?, lease => '1 ms')",
                    key, name, name.equals("foreign") ? "POST" : key);
            await(() -> client.inspect(key, name).orElseThrow().inDoubt());
        }
        query(OBSERVER, "CREATE ROLE settler LOGIN PASSWORD 'test'; GRANT INSERT ON payments TO settler;"
                + " SELECT idempotency.grant_access('settler', 'reconciler')");
        PGSimpleDataSource settler = server();
        settler.setUser("settler");
        settler.setPassword("test");
        IdempotencyClient reconciler = IdempotencyClient.of(settler);
        List<Reconciled> done = reconciler.reconcile(ReconcileOptions.operation(key).lease(SHORT), doubtful -> {
            if (doubtful.key().equals("nothing")) {
                doubtful.attempt().release();
            }
            pay(doubtful.attempt().begin(), doubtful.key());
            return doubtful.key().equals("paid") ? Response.json(201, "{}") : null;
        });

        assertEquals(List.of(new Reconciled(key, "paid", "completed"), new Reconciled(key, "nothing", "released"),
                new Reconciled(key, "unknown", "unsettled")), done);
        assertCommitted(null, "paid");
        assertEquals("{\"headers\": {\"content-type\": \"application/json\"}}",
                client.inspect(key, "paid").orElseThrow().result());

        ReconcileOptions bare = ReconcileOptions.operation("POST");
        assertThrows(UsageException.class, () -> client.reconcile(bare, Fixture::mustNotRun));
        assertTrue(client.reconcile(bare.anyRoute(), doubtful -> Response.json(402, "{}"))
                .contains(new Reconciled(key, "foreign", "failed")));
    }

    @Test
    void givesARouteTheResultOfAReconcilerAsItsBody() throws Exception {
        Response bare = new Response(201, null, "{\"id\": 1}", false);
        assertEquals("201 {\"id\": 1}", replayAfterReconciling(key + 1, bare));
        assertEquals("402 [1]", replayAfterReconciling(key + 2, Response.of(402, "").withResult("[1]").asFailure()));
        assertEquals("201 paid", replayAfterReconciling(key + 3, Response.of(201, "paid").withResult("[1]")));
        assertEquals("303 ", replayAfterReconciling("POST /" + key + 4,
                Response.of(303, "").withHeaders(Map.of("location", List.of("/paid")))));

        String route = "POST /" + key;
        assertThrows(UsageException.class, () -> replayAfterReconciling(route, bare));
        assertEquals("processing", client.inspect(route, "k").orElseThrow().state());
        assertCommitted(null, "paid paid paid paid");
    }

    /** The status and the body that a route then replays. */
    private String replayAfterReconciling(String operation, Response response) throws Exception {
        String request = "SELECT status || ' ' || convert_from(body, 'UTF8')"
                + " FROM idempotency.http_begin(?, 'k', 'POST', '/', operation => ?, lease => '1 ms')";
        query(OBSERVER, request, operation, operation);
        await(() -> client.inspect(operation, "k").orElseThrow().inDoubt());
        client.reconcile(ReconcileOptions.operation(operation), doubtful -> {
            pay(doubtful.attempt().begin());
            return response;
        });
        return query(OBSERVER, request, operation, operation);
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

    @ParameterizedTest
    @ValueSource(booleans = {true, false})
    void goesOnWithAnotherConnection(boolean hikari) throws Exception {
        pool.getDataSource().unwrap(PGSimpleDataSource.class).setApplicationName(key);
        IdempotencyClient.of(hikari ? pool : disguised(pool)).onceExternal(builder().lease(SHORT).build(), attempt -> {
            awaitRenewals(1);
            query(OBSERVER, "SELECT count(pg_terminate_backend(pid, 60000)) FROM pg_stat_activity"
                    + " WHERE application_name = ?", key);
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

    private static int lockWaits() throws SQLException {
        return Integer.parseInt(query(OBSERVER, "SELECT count(*) FROM pg_locks WHERE NOT granted"));
    }

    private void awaitRenewals(int count) throws Exception {
        for (int i = 0; i < count; i++) {
            String deadline = stored("lease_until");
            await(() -> !deadline.equals(stored("lease_until")));
        }
    }
}
