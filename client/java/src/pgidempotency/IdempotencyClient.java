package pgidempotency;

import static java.lang.System.Logger.Level.WARNING;
import static java.util.Objects.requireNonNull;
import static java.util.Objects.requireNonNullElse;

import java.sql.Connection;
import java.sql.SQLException;
import java.time.Duration;
import java.util.function.Consumer;
import javax.sql.DataSource;

/**
 * Runs work once for each idempotency key. A client is immutable and cheap to make, and threads may
 * share one that has a pool.
 *
 * <p>Every outcome is a returned value. Errors are {@link IdempotencyException}s, or the work's own.
 */
public final class IdempotencyClient {
    private static final Duration FIRST_TIME_WAIT = Duration.ofSeconds(5);

    private final Source source;
    private final Consumer<OutcomeEvent> hook;

    /** A claim in a transaction. */
    private record Claim(Answer answer, String token, long xid) {
    }

    IdempotencyClient(Source source) {
        this(source, event -> { });
    }

    private IdempotencyClient(Source source, Consumer<OutcomeEvent> hook) {
        this.source = source;
        this.hook = hook;
    }

    /** A client whose calls each borrow a connection, and commit. */
    public static IdempotencyClient of(DataSource pool) {
        return new IdempotencyClient(new Source(requireNonNull(pool, "pool"), null, false));
    }

    /**
     * A client for one connection. With auto-commit on, its calls commit. With auto-commit off, they
     * join the caller's transaction with a savepoint, and their answers hold once the caller commits.
     */
    public static IdempotencyClient of(Connection connection) {
        return new IdempotencyClient(new Source(null, requireNonNull(connection, "connection"), true));
    }

    /** A client like this one that reports each outcome, for logs and metrics. What the hook throws is logged. */
    public IdempotencyClient withHook(Consumer<OutcomeEvent> onOutcome) {
        return new IdempotencyClient(source, requireNonNull(onOutcome, "onOutcome"));
    }

    /**
     * Runs the work in one transaction with its key, unless the key has been used. The work must
     * write through the connection that it is given. If it throws, all is undone and the key is free.
     */
    public <E extends Exception> Answer once(Request request, Work<Connection, E> work) throws SQLException, E {
        requireNonNull(work, "work");
        refuseLease(request);
        long start = System.nanoTime();
        Answer answer;

        try (Session session = source.open(); Unit unit = new Unit(session)) {
            Claim claim = session.query("SELECT " + Answer.COLUMNS + ", token, " + Unit.xidIf("outcome = 'acquired'")
                    + " FROM idempotency.claim(?, ?, " + request.fingerprintSql() + ", ?, ?, wait => ?, subject => ?)",
                    row -> new Claim(Answer.read(row), row.getString("token"), row.getLong("xid")),
                    request.scope, request.key, request.fingerprintValue(), request.operation, request.ttl,
                    request.maxWait, request.subject);
            if (claim.answer().outcome() == Outcome.ACQUIRED) {
                Response response = unit.perform(work);
                unit.commit(claim.xid(), response.finishing(), request.scope, request.key, claim.token(),
                        response.result(), response.status(), response.body());
                answer = Answer.acquired(response);
            } else {
                unit.end();
                answer = claim.answer();
            }
        }
        report(request, answer.outcome(), start);
        return answer;
    }

    /**
     * Runs work whose effects are outside the database, unless the key has been used. The claim is
     * committed first, and its lease renewed while the work runs. If the work throws, the key is in
     * doubt once the lease has run out. The call keeps one connection throughout.
     */
    public <E extends Exception> Answer onceExternal(Request request, Work<Attempt, E> work) throws SQLException, E {
        requireNonNull(work, "work");
        long start = System.nanoTime();
        Answer answer;

        try (Line line = new Line(source)) {
            answer = new Lease(line, request).run(work);
        }
        report(request, answer.outcome(), start);
        return answer;
    }

    /**
     * For consumers of queues and webhooks: says whether the key is new, and if so runs the work in
     * one transaction with it.
     *
     * @throws UnfinishedException if the key is still running after the wait, or is in doubt
     * @throws MismatchException if it was used for another payload or operation
     */
    public <E extends Exception> boolean firstTime(Request request, Action<E> work) throws SQLException, E {
        requireNonNull(work, "work");
        refuseLease(request);
        refuse(request.subject != null, "firstTime stores nothing, so it takes no subject");
        long start = System.nanoTime();
        Long xid;

        try (Session session = source.open(); Unit unit = new Unit(session)) {
            xid = consume(session, request, start);
            if (xid == null) {
                unit.end();
            } else {
                unit.perform(tx -> {
                    work.run(tx);
                    return null;
                });
                unit.commit(xid, "SELECT");
            }
        }
        report(request, xid == null ? Outcome.REPLAY : Outcome.ACQUIRED, start);
        return xid != null;
    }

    /**
     * {@link #once} in one round trip, for work in SQL. It needs release 1.1 in the database.
     *
     * @param function names an SQL function {@code (jsonb) RETURNS jsonb}, which is given the
     *     payload, and whose value is the answer's result
     */
    public Answer run(Request request, String function) throws SQLException {
        refuseLease(request);
        refuse(request.fingerprint != null, "run takes a payload, not a fingerprint");
        long start = System.nanoTime();
        String sql = "SELECT " + Answer.COLUMNS + " FROM idempotency.run(?, ?, ?, ?, ?, ?, ?, ?)";
        Object[] values = {request.scope, request.key, request.payload, function, request.operation, request.ttl,
            request.maxWait, request.subject};
        Answer answer;

        try (Session session = source.open()) {
            if (session.isJoined()) {
                try (Unit unit = new Unit(session)) {
                    answer = session.query(sql, Answer::read, values);
                    unit.end();
                }
            } else {
                session.connection().setAutoCommit(true);
                answer = session.commit(sql, Answer::read, values);
            }
        }
        report(request, answer.outcome(), start);
        return answer;
    }

    /** The transaction's id if the key is new, else null. */
    private Long consume(Session session, Request request, long start) throws SQLException {
        try {
            return session.query("SELECT " + Unit.xidIf("fresh")
                    + " FROM idempotency.first_time(?, ?, " + request.fingerprintSql() + ", ?, ?, ?) fresh",
                    row -> row.getObject("xid", Long.class), request.scope, request.key, request.fingerprintValue(),
                    request.operation, request.ttl, requireNonNullElse(request.maxWait, FIRST_TIME_WAIT));
        } catch (MismatchException | UnfinishedException error) {
            report(request, error instanceof MismatchException ? Outcome.MISMATCH : Outcome.IN_PROGRESS, start);
            throw error;
        }
    }

    private void report(Request request, Outcome outcome, long start) {
        Duration duration = Duration.ofNanos(System.nanoTime() - start);
        try {
            hook.accept(new OutcomeEvent(request.scope, request.key, request.operation, outcome, duration));
        } catch (RuntimeException error) {
            Errors.LOG.log(WARNING, "the outcome hook failed", error);
        }
    }

    private static void refuseLease(Request request) throws UsageException {
        refuse(request.lease != null || request.takeover, "only onceExternal takes a lease or takeover");
    }

    private static void refuse(boolean wrong, String message) throws UsageException {
        if (wrong) {
            throw new UsageException(message, "22023", null);
        }
    }
}
