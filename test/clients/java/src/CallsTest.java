import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertDoesNotThrow;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.IOException;
import java.sql.Connection;
import java.sql.SQLException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.Future;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.function.Executable;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.postgresql.util.PSQLException;
import pgidempotency.Answer;
import pgidempotency.IdempotencyClient;
import pgidempotency.KeyRecord;
import pgidempotency.MismatchException;
import pgidempotency.Outcome;
import pgidempotency.Request;
import pgidempotency.Response;
import pgidempotency.TooLargeException;
import pgidempotency.UnfinishedException;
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

    @ParameterizedTest
    @CsvSource(delimiter = '|', value = {
        "{\"card\": HIDDEN}|22P02|invalid input syntax for type json",
        "[\"HIDDEN\\ud83d\"]|22P02|invalid input syntax for type json",
        "[\"HIDDEN\\u0000\"]|22P05|unsupported Unicode escape sequence",
        "[\"HIDDEN\", 1e999999]|22003|value overflows numeric format"})
    void keepsRefusedJsonOutOfTheServersLog(String json, String state, String message) throws SQLException {
        Request bad = builder().payload(json).build();
        Request external = Request.builder("external", key + "-result").build();
        Request saving = Request.builder("external", key + "-checkpoint").build();
        for (Executable call : List.<Executable>of(
                () -> client.once(bad, Fixture::mustNotRun),
                () -> client.once(builder().payload(json).ignore("/sent").build(), Fixture::mustNotRun),
                () -> client.onceExternal(bad, Fixture::mustNotRun),
                () -> client.firstTime(bad, Fixture::mustNotRun),
                () -> client.run(bad, "pay"),
                () -> client.once(request(), tx -> pay(tx).withResult(json)),
                () -> client.once(request(), tx -> pay(tx).withResult(json).asFailure()),
                () -> client.onceExternal(external, attempt -> Response.of(200, "").withResult(json)),
                () -> client.onceExternal(saving, attempt -> {
                    attempt.saveCheckpoint(json);
                    return null;
                }))) {
            UsageException error = assertThrows(UsageException.class, call);
            assertEquals(state, error.getSQLState());
            assertTrue(error.getMessage().startsWith(message), error.getMessage());
            assertNotLogged("HIDDEN");
        }
        assertCommitted(null, null);
    }

    @Test
    void spellsTheFirstResultAsItsReplay() throws SQLException {
        Response response = Response.of(200, "").withResult("{\"zz\":1e2,\"a\":1,\"a\":2}");
        Request other = Request.builder("external", key).build();
        for (Answer answer : List.of(client.once(request(), tx -> response), client.once(request(), tx -> null),
                client.onceExternal(other, attempt -> response), client.onceExternal(other, attempt -> null))) {
            assertEquals("{\"a\": 2, \"zz\": 100}", answer.result());
        }
    }

    @Test
    void leavesOutWhatIsIgnored() throws SQLException {
        assertTrue(client.firstTime(builder().payload("{\"a\": {\"n\": 1, \"try\": 1}}").ignore("/a/try").build(),
                this::pay));
        assertFalse(client.firstTime(builder().payload("{\"a\": {\"n\": 1}}").build(), Fixture::mustNotRun));
        assertFalse(client.firstTimeExternal(
                builder().payload("{\"a\": {\"try\": 2, \"n\": 1}}").ignore("/a/try").build(), Fixture::mustNotRun));
        assertThrows(MismatchException.class, () -> client.firstTimeExternal(
                builder().payload("{\"a\": {\"n\": 2}}").ignore("/a/try").build(), Fixture::mustNotRun));
        assertThrows(IllegalArgumentException.class, () -> builder().ignore("a/try"));
        assertFalse(client.firstTime(builder().payload("{\"a\": {\"n\": 1}, \"try\": 3}").ignore("try").build(),
                Fixture::mustNotRun));
    }

    @Test
    void showsForgetsAndErasesRecords() throws SQLException {
        for (String name : List.of("b", "a", "c")) {
            client.once(Request.builder(key, name).subject(name.equals("c") ? "her" : null).build(),
                    tx -> Response.of(201, name));
        }
        KeyRecord record = client.inspect(key, "a").orElseThrow();
        assertEquals("completed 201 1 97",
                record.state() + " " + record.status() + " " + record.attempt() + " " + record.body()[0]);
        assertEquals(24, Duration.between(record.createdAt(), record.expiresAt()).toHours());
        assertEquals(List.of("a", "b", "c"), client.listKeys(key).stream().map(KeyRecord::key).toList());
        assertEquals(List.of("b"), client.listKeys(key, null, "a", 1).stream().map(KeyRecord::key).toList());
        assertEquals(List.of("c"), client.listKeys(key, "her", "", 9).stream().map(KeyRecord::key).toList());
        assertEquals(List.of(), client.listKeys(key, null, "c", 9));

        assertTrue(client.forget(key, "a"));
        assertFalse(client.forget(key, "a"));
        assertTrue(client.inspect(key, "a").isEmpty());
        assertEquals(2, client.eraseScope(key));
        assertNull(client.inspect(key, "b").orElseThrow().body());
    }

    /** Hyperdrive would answer any other SELECT from its cache. */
    @Test
    void callsNowInEveryQuery() throws SQLException {
        List<String> sent = LossySockets.record();
        client.once(request(), this::pay);
        client.firstTime(request(), this::pay);
        client.run(request(), "pay");
        client.onceExternal(Request.builder("external", key).build(), attempt -> {
            attempt.saveCheckpoint("1");
            attempt.derivedKey("mail");
            return pay(attempt.begin());
        });
        client.inspect("shop", key);

        List<String> ours = sent.stream().filter(text -> text.contains("idempotency.")).toList();
        assertTrue(ours.size() >= 10);
        ours.forEach(text -> assertTrue(text.contains("pg_catalog.now()"), text));
    }

    private static void assertAnswer(Outcome outcome, int status, Answer answer) {
        assertEquals(outcome + " " + status, answer.outcome() + " " + answer.status());
        assertTrue(status == 200 ? answer.text().isEmpty() : answer.text().contains("\"code\":\"" + outcome + "\""));
    }
}
