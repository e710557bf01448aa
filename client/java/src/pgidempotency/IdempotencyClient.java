package pgidempotency;

import static java.lang.System.Logger.Level.WARNING;
import static java.util.Objects.requireNonNull;
import static java.util.Objects.requireNonNullElse;

import java.sql.Connection;
import java.sql.SQLException;
import java.time.Duration;
import java.util.List;
import java.util.Optional;
import java.util.UUID;
import java.util.concurrent.ThreadLocalRandom;
import java.util.function.Consumer;
import javax.sql.DataSource;

/**
 * Runs work once for each idempotency key. A client is immutable and cheap to make, and threads may
 * share one that has a pool.
 *
 * <p>Every outcome is a returned value. Errors are {@link IdempotencyException}s, or the work's own.
 */
public final class IdempotencyClient {
    private static final Duration MESSAGE_WAIT = Duration.ofSeconds(5);
    private static final int DEFAULT_MAX_KEYS = 100;
    private static final long MAX_RETRY_PAUSE_MS = 20;

    private final Database database;
    private final Consumer<OutcomeEvent> hook;
    private final boolean purging;

    /** The token is null unless the key was acquired. */
    private record Claim(Answer answer, UUID token) {
    }

    /** The grant is null unless the key was acquired. */
    private record ExternalClaim(Answer answer, boolean finished, Lease.Grant grant) {
    }

    @FunctionalInterface
    private interface InTransaction<T, E extends Exception> {
        T run(Transaction transaction) throws SQLException, E;
    }

    private IdempotencyClient(Database database, Consumer<OutcomeEvent> hook, boolean purging) {
        this.database = database;
        this.hook = hook;
        this.purging = purging;
    }

    /**
     * A client whose calls each borrow a connection, and commit. If the thread has a transaction open on
     * this pool, Spring's or a key's, they join that with a savepoint.
     */
    public static IdempotencyClient of(DataSource pool) {
        return new IdempotencyClient(new Database(requireNonNull(pool, "pool"), null, null, null), event -> { }, true);
    }

    /**
     * A client for one connection. With auto-commit on, its calls commit. With auto-commit off, they
     * join the caller's transaction with a savepoint, and their answers hold once the caller commits.
     */
    public static IdempotencyClient of(Connection connection) {
        return new IdempotencyClient(
                new Database(null, requireNonNull(connection, "connection"), null, null), event -> { }, false);
    }

    /** A client like this one that reports each outcome, for logs and metrics. What the hook throws is logged. */
    public IdempotencyClient withHook(Consumer<OutcomeEvent> onOutcome) {
        return new IdempotencyClient(database, requireNonNull(onOutcome, "onOutcome"), purging);
    }

    /** A client like this one that does or does not purge in the background, where the server has no worker. */
    public IdempotencyClient withPurging(boolean on) {
        return new IdempotencyClient(database, hook, on);
    }

    /**
     * A client like this one that takes the connections for renewals and for {@link Idempotency#outside} from
     * a second, small pool on the same database. With HikariCP the client makes that itself.
     */
    public IdempotencyClient withReserve(DataSource reserve) {
        return new IdempotencyClient(new Database(database.dataSource(), database.connection(),
                requireNonNull(reserve, "reserve"), null), hook, purging);
    }

    /**
     * Runs the work in one transaction with its key, unless the key has been used. If the work throws,
     * all is undone and the key is free.
     */
    public <E extends Exception> Answer once(Request request, Work<Connection, E> work) throws SQLException, E {
        requireNonNull(work, "work");
        refuseLease(request);
        long start = System.nanoTime();
        Sql sql = request.select(Answer.COLUMNS + ", token FROM idempotency.claim", "?, wait => ?, subject => ?)",
                request.ttl, request.maxWait, request.subject);

        Answer answer = inTransaction(request, transaction -> {
            Claim claim = transaction.begin(request.isolation, sql,
                    row -> new Claim(Answer.read(row), row.getObject("token", UUID.class)));
            if (claim.token() == null) {
                transaction.end();
                return claim.answer();
            }
            Response response = Response.orEmpty(work.run(transaction.enter(database, Context.Kind.WORK)));
            transaction.leave();
            return Answer.acquired(transaction.commit(
                    response.finishing(request.scope, request.key, claim.token()), response::asStored));
        });
        report(request, answer.outcome(), start);
        return answer;
    }

    /**
     * Runs work whose effects are outside the database, unless the key has been used. The claim is
     * committed first, and its lease renewed while the work runs. If the work throws, the key is in
     * doubt once the lease has run out.
     */
    public <E extends Exception> Answer onceExternal(Request request, Work<Attempt, E> work) throws SQLException, E {
        requireNonNull(work, "work");
        long start = System.nanoTime();
        ExternalClaim claim = claimExternal(request, false);
        Answer answer = claim.answer();

        if (claim.grant() != null) {
            try (Lease lease = new Lease(database, claim.grant(), request.isolation)) {
                answer = Answer.acquired(lease.run(attempt -> Response.orEmpty(work.run(attempt))));
            }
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
        refuseSubject(request);
        long start = System.nanoTime();

        boolean ran = inTransaction(request, transaction -> {
            if (!consume(transaction, request, start)) {
                transaction.end();
                return false;
            }
            work.run(transaction.enter(database, Context.Kind.WORK));
            transaction.leave();
            transaction.commit();
            return true;
        });
        report(request, ran ? Outcome.ACQUIRED : Outcome.REPLAY, start);
        return ran;
    }

    /**
     * {@link #firstTime} for work outside the database, which runs as in {@link #onceExternal}.
     *
     * @throws UnfinishedException if the key is still running after the wait, is in doubt, or the work released it
     * @throws MismatchException if it was used for another payload or operation
     */
    public <E extends Exception> boolean firstTimeExternal(Request request, ExternalAction<E> work)
            throws SQLException, E {
        requireNonNull(work, "work");
        refuseSubject(request);
        long start = System.nanoTime();
        ExternalClaim claim = claimExternal(request, true);
        Outcome outcome = claim.answer().outcome();
        boolean finished = claim.finished();

        if (claim.grant() != null) {
            try (Lease lease = new Lease(database, claim.grant(), request.isolation)) {
                lease.run(attempt -> {
                    try {
                        work.run(attempt);
                    } catch (Exception error) {
                        // The queue's next try then need not wait for the lease.
                        if (request.takeover) {
                            attempt.release();
                        }
                        throw error;
                    }
                    return Response.orEmpty(null);
                });
                finished = !lease.isReleased();
            }
        }
        report(request, outcome, start);
        if (outcome == Outcome.MISMATCH) {
            throw new MismatchException("the key was used for another payload or operation", "ID004", null);
        }
        if (!finished) {
            throw new UnfinishedException("the key is " + (outcome == Outcome.ACQUIRED ? "released" : outcome)
                    + ", so its work is not done: let the message come again", "ID003", null);
        }
        return outcome == Outcome.ACQUIRED;
    }

    /**
     * {@link #once} in one round trip, for work in SQL.
     *
     * @param function names an SQL function {@code (jsonb) RETURNS jsonb}, which is given the
     *     payload, and whose value is the answer's result
     */
    public Answer run(Request request, String function) throws SQLException {
        refuseLease(request);
        Errors.refuse(request.fingerprint != null || request.ignore.length > 0,
                "run takes a whole payload, and neither a fingerprint nor ignore");
        long start = System.nanoTime();
        Sql sql = Sql.select(Answer.COLUMNS + " FROM idempotency.run(?, ?, " + Json.PARAMETER + ", ?, ?, ?, ?, ?)",
                request.scope, request.key, Json.of(request.payload), function, request.operation, request.ttl,
                request.maxWait, request.subject);

        Answer answer = send(request.isolation == null ? sql : sql.after(request.isolation.statement()), sql,
                request.retries, Answer::read);
        report(request, answer.outcome(), start);
        return answer;
    }

    /**
     * Gives {@code settle} the keys that are in doubt, oldest first. It asks downstream what became of the
     * derived key. It returns the response to store, or calls {@code release()} if nothing happened, or returns
     * null if it cannot tell yet. A route replays only the body, so a result with no body becomes the body too.
     */
    public <E extends Exception> List<Reconciled> reconcile(ReconcileOptions options, Work<DoubtfulKey, E> settle)
            throws SQLException, E {
        // The level reconciler may not purge.
        return Reconciler.reconcile(withPurging(false), options, requireNonNull(settle, "settle"));
    }

    /** What happened to a request. It is empty if the key is unknown or has expired. */
    public Optional<KeyRecord> inspect(String scope, String key) throws SQLException {
        return Optional.ofNullable(send(Sql.select("* FROM idempotency.inspect(?, ?)", scope, key), KeyRecord::read));
    }

    /** The first 100 records of a scope, in the order of their keys. */
    public List<KeyRecord> listKeys(String scope) throws SQLException {
        return listKeys(scope, null, "", DEFAULT_MAX_KEYS);
    }

    /** The records that follow {@code afterKey}, which is empty for the first page. A null subject means any. */
    public List<KeyRecord> listKeys(String scope, String subject, String afterKey, int maxKeys) throws SQLException {
        return requireNonNullElse(send(Sql.select("* FROM idempotency.list_keys(?, ?, ?, ?)",
                scope, subject, afterKey, maxKeys), Session.all(KeyRecord::read)), List.of());
    }

    /** Deletes a finished record, so that its key runs again. False if there is none. */
    public boolean forget(String scope, String key) throws SQLException {
        return send(Sql.select("idempotency.forget(?, ?)", scope, key), row -> row.getBoolean(1));
    }

    /** Erases what is stored for every key of a scope, and returns for how many. The keys stay used. */
    public long eraseScope(String scope) throws SQLException {
        return send(Sql.select("idempotency.erase_scope(?)", scope), row -> row.getLong(1));
    }

    /** Deletes every expired record, in transactions of its own, and returns how many. */
    public long purge() throws SQLException {
        return Purger.purge(database::openApart);
    }

    /** {@link #install(boolean)} without an update. */
    public Installation install() throws SQLException {
        return install(false);
    }

    /**
     * For start-up and migrations. An empty database gets the extension if it can, and else the portable
     * edition. One that is up to date is left alone, which needs no rights.
     *
     * @throws UpdateRequiredException if the database has an older release, and {@code update} is false
     */
    public Installation install(boolean update) throws SQLException {
        return Installer.install(database, update);
    }

    Database database() {
        return database;
    }

    /** Ends each call on a key. */
    void report(String scope, String key, String operation, Outcome outcome, long start) {
        if (purging && database.isPool()) {
            Purger.noteCall(database.pool());
        }
        try {
            hook.accept(new OutcomeEvent(scope, key, operation, outcome, Duration.ofNanos(System.nanoTime() - start)));
        } catch (RuntimeException error) {
            Errors.LOG.log(WARNING, "the outcome hook failed", error);
        }
    }

    private void report(Request request, Outcome outcome, long start) {
        report(request.scope, request.key, request.operation, outcome, start);
    }

    /** Only a transaction of our own can be run again: the caller's would keep its snapshot and its locks. */
    private <T, E extends Exception> T inTransaction(Request request, InTransaction<T, E> body)
            throws SQLException, E {
        for (int retries = 0; ; retries++) {
            Session session = database.open();
            try (Transaction transaction = new Transaction(session)) {
                return body.run(transaction);
            } catch (Exception error) {
                if (session.isJoined() || retries == request.retries || !Errors.isConflict(error)
                        || !Autocommit.pause(ThreadLocalRandom.current().nextLong(MAX_RETRY_PAUSE_MS) * retries)) {
                    throw error;
                }
            }
        }
    }

    private <T> T send(Sql sql, Session.Reader<T> reader) throws SQLException {
        return send(sql, sql, 0, reader);
    }

    /** Runs one statement, either by itself or in the caller's transaction. */
    private <T> T send(Sql alone, Sql joined, int retries, Session.Reader<T> reader) throws SQLException {
        try (Session session = database.open()) {
            if (!session.isJoined()) {
                return Autocommit.send(session, retries, alone, reader);
            }
            try (Transaction transaction = new Transaction(session)) {
                T value = session.query(joined, reader);
                transaction.end();
                return value;
            }
        }
    }

    private boolean consume(Transaction transaction, Request request, long start) throws SQLException {
        try {
            return transaction.begin(request.isolation, request.select("idempotency.first_time", "?, ?)",
                    request.ttl, requireNonNullElse(request.maxWait, MESSAGE_WAIT)), row -> row.getBoolean(1));
        } catch (MismatchException | UnfinishedException error) {
            report(request, error instanceof MismatchException ? Outcome.MISMATCH : Outcome.IN_PROGRESS, start);
            throw error;
        }
    }

    private ExternalClaim claimExternal(Request request, boolean message) throws SQLException {
        Sql sql = request.select(Answer.COLUMNS + ", token, attempt, checkpoint, derived_key FROM idempotency.claim",
                "coalesce(?, CASE WHEN ? THEN idempotency.message_ttl(?) END), ?, ?, ?, ?, ?),"
                + " idempotency.derive_key(?, ?) derived_key",
                request.ttl, message, request.operation, request.lease,
                message && request.maxWait == null ? MESSAGE_WAIT : request.maxWait, request.takeover, request.subject,
                UUID.randomUUID(), request.scope, request.key);

        return Lease.claim(database, database::openApart, sql, row -> {
            Answer answer = Answer.read(row);
            String state = row.getString("state");
            return new ExternalClaim(answer, "completed".equals(state) || "failed".equals(state),
                    answer.outcome() == Outcome.ACQUIRED
                            ? Lease.Grant.read(row, request.scope, request.key, request.lease) : null);
        });
    }

    private static void refuseLease(Request request) throws UsageException {
        Errors.refuse(request.lease != null || request.takeover, "only external work takes a lease or takeover");
    }

    private static void refuseSubject(Request request) throws UsageException {
        Errors.refuse(request.subject != null, "a message stores nothing, so it takes no subject");
    }
}
