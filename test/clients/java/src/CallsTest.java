import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertDoesNotThrow;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.sql.Connection;
import java.sql.SQLException;
import java.sql.Statement;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.Future;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.postgresql.ds.PGSimpleDataSource;
import org.postgresql.util.PSQLException;
import pgidempotency.Answer;
import pgidempotency.IdempotencyClient;
import pgidempotency.MismatchException;
import pgidempotency.NotInstalledException;
import pgidempotency.Outcome;
import pgidempotency.Request;
import pgidempotency.Response;
import pgidempotency.TooLargeException;
import pgidempotency.UnfinishedException;
import pgidempotency.UpdateRequiredException;
import pgidempotency.UsageException;

/** Outcomes, options and errors of once, firstTime and run. */
final class CallsTest extends Fixture {
    @Test
    void replaysEveryByte() throws SQLException {
        byte[] body = new byte[256];
        for (int i = 0; i < body.length; i++) {
            body[i] = (byte) i;
        }
        Answer first = client.once(request(), tx -> {
            pay(tx);
            return Response.of(201, body).withResult("{\"id\": 9007199254740993}");
        });
        Request respelled = builder().payload("{\"shares\":4.0,\r\n\"key\":\"" + key + "\"}").build();
        Answer second = client.once(respelled, Fixture::mustNotRun);

        assertEquals(List.of(Outcome.ACQUIRED, Outcome.REPLAY), List.of(first.outcome(), second.outcome()));
        for (Answer answer : List.of(first, second)) {
            assertEquals(201, answer.status());
            assertArrayEquals(body, answer.body());
            assertEquals("{\"id\": 9007199254740993}", answer.result());
            assertFalse(answer.failed());
        }
        assertCommitted("completed", "paid");
    }

    @Test
    void replaysAFailureAndKeepsItsWrites() throws SQLException {
        assertTrue(client.once(request(), tx -> pay(tx, "declined").asFailure()).failed());
        assertTrue(client.once(request(), Fixture::mustNotRun).failed());
        assertCommitted("failed", "declined");
    }

    @Test
    void needsNeitherPayloadNorResponse() throws SQLException {
        Request bare = Request.builder("shop", key).build();
        client.once(bare, tx -> null);
        assertAnswer(Outcome.REPLAY, 200, client.once(bare, Fixture::mustNotRun));
        assertEquals("t", stored("fingerprint IS NULL"));
    }

    @Test
    void returnsEveryOtherOutcome() throws Exception {
        query(OBSERVER, "SELECT idempotency.claim('shop', ?, idempotency.fingerprint('1'), 'pay', lease => '1 h')",
                key);
        Request same = builder().payload("1").build();
        Answer running = client.once(same, Fixture::mustNotRun);

        assertAnswer(Outcome.IN_PROGRESS, 409, running);
        assertTrue(running.retryAfter().compareTo(Duration.ofMinutes(50)) > 0);
        assertAnswer(Outcome.MISMATCH, 422, client.once(request(), Fixture::mustNotRun));
        assertAnswer(Outcome.MISMATCH, 422, client.onceExternal(request(), Fixture::mustNotRun));
        assertAnswer(Outcome.MISMATCH, 422, client.run(request(), "pay"));
        assertThrows(UnfinishedException.class,
                () -> client.firstTime(builder().payload("1").maxWait(Duration.ZERO).build(), Fixture::mustNotRun));

        stored("idempotency.extend(scope, key, token, '1 ms')");
        await(() -> client.once(same, Fixture::mustNotRun).outcome() == Outcome.IN_DOUBT);
        stored("idempotency.erase(scope, key)");
        assertAnswer(Outcome.ERASED, 410, client.once(same, Fixture::mustNotRun));
    }

    @Test
    void passesOptionsAndTextAsTheyAre() throws SQLException {
        String odd = "caf\u00e9 \ud83d\ude00 '); -- ? $1 \\";
        byte[] digest = new byte[32];
        client.once(Request.builder(odd, key).operation(odd).subject(odd).fingerprint(digest)
                .ttl(Duration.ofDays(400).plusMillis(1500)).build(), this::pay);

        assertEquals(odd + odd + odd, stored("scope || operation || subject"));
        assertEquals("\\x" + "00".repeat(32), stored("fingerprint::text"));
        assertEquals("400", stored("round(extract(epoch FROM expires_at - now()) / 86400)"));
    }

    @Test
    void waitsForADuplicate() throws Exception {
        try (Connection other = server().getConnection()) {
            other.setAutoCommit(false);
            IdempotencyClient.of(other).once(request(), this::pay);
            assertAnswer(Outcome.IN_PROGRESS, 409, client.once(request(), Fixture::mustNotRun));

            Request patient = builder().maxWait(Duration.ofMinutes(2)).build();
            Future<Answer> waiting = inBackground(() -> client.once(patient, Fixture::mustNotRun));
            await(() -> query(OBSERVER, "SELECT pid FROM pg_stat_activity WHERE state = 'active'"
                    + " AND query LIKE '%idempotency.claim%' AND pid <> pg_backend_pid()") != null);
            other.commit();
            assertEquals("paid", waiting.get().text());
        }
    }

    @Test
    void firstTimeRunsItsWorkOnce() throws SQLException {
        assertThrows(IOException.class, () -> client.firstTime(request(), tx -> {
            pay(tx);
            throw new IOException();
        }));
        assertCommitted(null, null);

        assertTrue(client.firstTime(request(), this::pay));
        assertFalse(client.firstTime(request(), Fixture::mustNotRun));
        assertThrows(MismatchException.class, () -> client.firstTime(builder().payload("2").build(), this::pay));
        assertCommitted("completed", "paid");
    }

    @Test
    void runStoresWhatItsFunctionReturns() throws SQLException {
        Request byZero = builder().payload("{\"key\": \"" + key + "\", \"shares\": 0}").build();
        assertEquals("22012", assertThrows(PSQLException.class, () -> client.run(byZero, "pay")).getSQLState());
        assertEquals("42883", assertThrows(PSQLException.class, () -> client.run(request(), "absent")).getSQLState());
        assertCommitted(null, null);

        List<Answer> answers = List.of(
                client.run(request(), "pay"), client.run(request(), "pay"), client.once(request(), this::pay));
        for (Answer answer : answers) {
            assertAnswer(answer == answers.get(0) ? Outcome.ACQUIRED : Outcome.REPLAY, 200, answer);
            assertEquals("{\"each\": 25}", answer.result());
        }
        assertCommitted("completed", "paid");
    }

    @Test
    void tellsTheHookAfterTheCommit() throws SQLException {
        List<String> told = new ArrayList<>();
        IdempotencyClient hooked = client.withHook(event -> {
            told.add(String.join(" ", event.scope(), event.operation(), event.outcome().toString(),
                    assertDoesNotThrow(() -> stored("state"))));
            assertEquals(key, event.key());
            throw new IllegalStateException("a hook that fails changes nothing");
        });

        hooked.once(request(), this::pay);
        hooked.onceExternal(request(), Fixture::mustNotRun);
        hooked.run(request(), "pay");
        hooked.firstTime(request(), this::pay);
        assertThrows(MismatchException.class, () -> hooked.firstTime(builder().payload("2").build(), this::pay));
        assertEquals(Stream.of("acquired", "replay", "replay", "replay", "mismatch")
                .map(outcome -> "shop pay " + outcome + " completed").toList(), told);
    }

    @Test
    void refusesBadArgumentsWithoutQuotingThem() throws SQLException {
        for (Request.Builder bad : List.of(
                builder().payload("{\"card\": HIDDEN}"), builder().payload("[\"HIDDEN\\u0000\"]"),
                builder().payload("\"HIDDEN\ud83d\""), builder().subject("HIDDEN\0"), builder().operation(null),
                builder().ttl(Duration.ofSeconds(-1)), builder().ttl(Duration.ofSeconds(Long.MAX_VALUE)),
                builder().lease(Duration.ofSeconds(1)), Request.builder(null, key), Request.builder("shop", ""))) {
            UsageException error = assertThrows(UsageException.class, () -> client.once(bad.build(), this::pay));
            assertFalse(error.getMessage().contains("HIDDEN"));
            assertNull(error.getCause());
        }
        assertThrows(UsageException.class, () -> client.once(request(), tx -> pay(tx).withResult("no JSON")));
        assertThrows(UsageException.class, () -> client.firstTime(builder().subject("me").build(), this::pay));
        assertThrows(UsageException.class, () -> client.run(Request.builder("shop", key).build(), "pay"));
        assertThrows(IllegalArgumentException.class, builder().fingerprint(new byte[32])::build);
        assertThrows(TooLargeException.class,
                () -> client.once(Request.builder("shop", "k".repeat(256)).build(), this::pay));
        assertThrows(TooLargeException.class, () -> client.once(request(), tx -> {
            pay(tx);
            return Response.of(200, new byte[16 * 1024 * 1024 + 1]);
        }));
        assertCommitted(null, null);
    }

    @Test
    void saysWhatAnOlderDatabaseLacks() throws SQLException, IOException {
        query(OBSERVER, "CREATE DATABASE older TEMPLATE template0");
        PGSimpleDataSource older = server();
        older.setDatabaseName("older");
        IdempotencyClient onOlder = IdempotencyClient.of(older);

        assertTrue(assertThrows(NotInstalledException.class, () -> onOlder.once(request(), Fixture::mustNotRun))
                .getMessage().contains("not installed"));
        try (Connection connection = older.getConnection(); Statement statement = connection.createStatement()) {
            statement.execute(System.getenv("EDITION").equals("portable")
                    ? Files.readString(Path.of("sql/released/portable--1.0.sql"))
                    : "CREATE EXTENSION pg_idempotency VERSION '1.0'");
        }
        assertTrue(assertThrows(UpdateRequiredException.class, () -> onOlder.run(request(), "pay"))
                .getMessage().contains("update"));
        assertEquals(Outcome.ACQUIRED, onOlder.once(request(), tx -> Response.of(201, "old")).outcome());
        assertEquals("old", onOlder.onceExternal(request(), Fixture::mustNotRun).text());
        assertEquals(Outcome.ACQUIRED, onOlder.onceExternal(Request.builder("s", "k").build(), it -> null).outcome());
        assertFalse(onOlder.firstTime(request(), Fixture::mustNotRun));
    }

    private static void assertAnswer(Outcome outcome, int status, Answer answer) {
        assertEquals(outcome + " " + status, answer.outcome() + " " + answer.status());
        assertTrue(status == 200 ? answer.text().isEmpty() : answer.text().contains("\"code\":\"" + outcome + "\""));
    }
}
