package pgidempotency;

import static java.lang.System.Logger.Level.WARNING;

import java.sql.Connection;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.time.Duration;
import java.util.UUID;
import java.util.concurrent.Future;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.locks.Lock;
import java.util.concurrent.locks.ReentrantLock;
import javax.sql.DataSource;

/** A committed claim, kept alive while its work runs outside the database. */
final class Lease implements Attempt, AutoCloseable {
    /**
     * What the claim gave.
     *
     * @param length null if the server chooses it
     */
    record Grant(String scope, String key, UUID token, UUID derivedKey, int number, String checkpoint,
            Duration length) {
        static Grant read(ResultSet row, String scope, String key, Duration length) throws SQLException {
            return new Grant(scope, key, row.getObject("token", UUID.class), row.getObject("derived_key", UUID.class),
                    row.getInt("attempt"), row.getString("checkpoint"), length);
        }
    }

    /** A lease of unknown length is renewed this soon, which tells us its length. */
    private static final Duration FIRST_RENEWAL = Duration.ofMillis(100);
    private static final Duration RENEWAL_RETRY = Duration.ofSeconds(1);
    private static final int RENEWALS_PER_LEASE = 3;

    /** How long a statement waits for the pool, before it turns to the connections of the renewals. */
    private static final Duration POOL_PATIENCE = Duration.ofMillis(250);

    private final Database database;
    private final Grant grant;
    private final Isolation isolation;
    private final Thread owner = Thread.currentThread();
    private final Connection foundTransaction;
    private final SharedConnection shared;
    private final AtomicBoolean sharing = new AtomicBoolean(true);
    private final Connector renewals;

    /** Held for each statement, so whoever takes it knows that no renewal is under way. */
    private final Lock lock = new ReentrantLock();
    private volatile Future<?> nextRenewal;
    private volatile Transaction transaction;
    private Connection tx;
    private volatile boolean renewing = true;
    private volatile boolean ended;
    private volatile boolean lost;
    private volatile boolean started;
    private volatile boolean released;

    /** Begins to renew. The isolation level is for {@link #begin}, and may be null. */
    Lease(Database database, Grant grant, Isolation isolation) throws SQLException {
        this.database = database;
        this.grant = grant;
        this.isolation = isolation;
        foundTransaction = database.currentTransaction();

        DataSource reserve = database.isPool() ? Reserve.forRenewals(database) : null;
        shared = database.isPool() && reserve == null ? SharedConnection.retain(database.pool()) : null;
        renewals = reserve != null ? () -> Database.borrow(reserve, Reserve.TIMEOUT)
                : shared != null ? shared : database::openApart;
        renewAfter(grant.length() == null ? FIRST_RENEWAL : grant.length().dividedBy(RENEWALS_PER_LEASE));
    }

    /**
     * Sends a claim that brings its own token, so that one whose reply was lost can be sent again, and
     * leaves no key in doubt. With no connection to begin with, there is nothing to make up for.
     */
    static <T> T claim(Database database, Connector connector, Sql sql, Session.Reader<T> reader)
            throws SQLException {
        Session first = connector.open();
        return Autocommit.insist(() -> first, database.isPool() ? connector : null, sql, reader);
    }

    @Override
    public UUID derivedKey() {
        started = true;
        return grant.derivedKey();
    }

    @Override
    public UUID derivedKey(String step) throws SQLException {
        started = true;
        return duringWork(Sql.select("idempotency.derive_key(?, ?, ?)", grant.scope(), grant.key(), step),
                row -> row.getObject(1, UUID.class));
    }

    @Override
    public int number() {
        return grant.number();
    }

    @Override
    public String checkpoint() {
        return grant.checkpoint();
    }

    @Override
    public void saveCheckpoint(String json) throws SQLException {
        if (transaction != null) {
            throw Errors.wrongState("a checkpoint would be rolled back with the transaction: save it before begin()");
        }
        duringWork(Sql.select("idempotency.checkpoint(?, ?, ?, " + Json.PARAMETER + ")",
                grant.scope(), grant.key(), grant.token(), Json.of(json)), row -> null);
    }

    @Override
    public boolean isLost() {
        return lost;
    }

    @Override
    public Connection begin() throws SQLException {
        checkNotEnded();
        if (Thread.currentThread() != owner) {
            throw Errors.wrongState("call begin() on the thread that runs the work");
        }
        if (tx != null) {
            return tx;
        }
        if (database.currentTransaction() != foundTransaction) {
            throw Errors.wrongState("call begin() before the work opens a transaction, as with @Transactional");
        }
        started = true;
        stopSharing();
        if (!database.isPool()) {
            stopRenewing();
        }

        // A renewal would make the transaction fail with 40001, or wait for it. Its row lock protects the key.
        Transaction opened = new Transaction(database.openApart());
        try {
            stopRenewing();
            opened.begin(isolation, extension(), row -> null);
            transaction = opened;
            checkNotEnded();
            tx = opened.enter(database, Context.Kind.APART);
            return tx;
        } catch (SQLException | RuntimeException error) {
            transaction = null;
            opened.close();
            throw error;
        }
    }

    @Override
    public void release() {
        released = true;
    }

    /** Whether the work has read a derived key or called {@link #begin}. */
    boolean isStarted() {
        return started;
    }

    boolean isReleased() {
        return released;
    }

    /** Runs the work, and stores or releases as it says. Returns the response as stored, or null if there is none. */
    <E extends Exception> Response run(Work<Attempt, E> work) throws SQLException, E {
        Response response;
        try {
            response = work.run(this);
        } catch (Throwable error) {
            // A call may still be in flight, so the lease is left to run out, unless the work knows better.
            try {
                freeIfReleased();
            } catch (SQLException alsoFailed) {
                error.addSuppressed(alsoFailed);
            }
            throw error;
        }
        freeIfReleased();
        if (released || response == null) {
            return response;
        }

        Sql finish = response.finishing(grant.scope(), grant.key(), grant.token());
        Transaction open = endWork();
        if (open != null) {
            try {
                return open.commit(finish, response::asStored);
            } catch (ConnectionFailedException error) {
                throw notRecorded(error);
            }
        }
        Response stored = settle(finish, response::asStored);
        return stored != null ? stored
                : send(Sql.select(Json.PARAMETER + " AS result", Json.of(response.result())), response::asStored);
    }

    /** The work has returned. Gives its transaction, if it has one. */
    Transaction endWork() {
        ended = true;
        if (transaction != null) {
            transaction.leave();
        }
        return transaction;
    }

    /** Rolls back the work's transaction, and sends the last statement by itself. Null if that was recorded before. */
    <T> T settle(Sql sql, Session.Reader<T> reader) throws SQLException {
        close();
        try {
            return send(sql, reader);
        } catch (ConnectionFailedException error) {
            throw notRecorded(error);
        } catch (SQLException error) {
            if (!"ID005".equals(error.getSQLState())) {
                throw error;
            }
            return null;
        }
    }

    /** From any thread: gives the attempt up, and leaves its lease to run out. */
    void abandon() {
        ended = true;
        renewing = false;
        Transaction open = transaction;
        if (open != null) {
            open.session().interrupt();
        }
        stopSharing();
    }

    @Override
    public void close() {
        ended = true;
        stopRenewing();
        stopSharing();
        if (transaction != null) {
            transaction.close();
        }
    }

    private void freeIfReleased() throws SQLException {
        if (released) {
            settle(Sql.select("idempotency.release(?, ?, ?)", grant.scope(), grant.key(), grant.token()), row -> null);
        }
    }

    private <T> T duringWork(Sql sql, Session.Reader<T> reader) throws SQLException {
        lock.lock();
        try {
            checkNotEnded();
            return transaction != null ? transaction.session().query(sql, reader) : send(sql, reader);
        } finally {
            lock.unlock();
        }
    }

    private <T> T send(Sql sql, Session.Reader<T> reader) throws SQLException {
        boolean holdsOne = shared != null && sharing.get();
        return Autocommit.insist(holdsOne ? shared : database.withPoolTimeout(POOL_PATIENCE)::openApart,
                database.isPool() ? renewals : null, sql, reader);
    }

    private Sql extension() {
        return Sql.select(Sql.seconds("idempotency.extend(?, ?, ?, ?) - pg_catalog.clock_timestamp()") + " AS seconds",
                grant.scope(), grant.key(), grant.token(), grant.length());
    }

    private void renewAfter(Duration pause) {
        nextRenewal = Background.after(pause, () -> renew(pause));
    }

    private void renew(Duration lastPause) {
        lock.lock();
        try {
            if (renewing) {
                // With a lock timeout, one key whose row is locked cannot hold up the renewals of all the others.
                renewAfter(Autocommit.send(() -> renewals.open().withLockTimeout(Reserve.LOCK_TIMEOUT), extension(),
                        row -> Sql.duration(row, "seconds").dividedBy(RENEWALS_PER_LEASE)));
            }
        } catch (SQLException | RuntimeException error) {
            lost = error instanceof LeaseLostException;
            Errors.LOG.log(WARNING, "could not renew a lease", error);
            if (!lost) {
                Duration pause = lastPause.compareTo(FIRST_RENEWAL) < 0 ? FIRST_RENEWAL : lastPause;
                renewAfter(pause.compareTo(RENEWAL_RETRY) < 0 ? pause : RENEWAL_RETRY);
            }
        } finally {
            lock.unlock();
        }
    }

    /** Waits for a renewal that is under way. */
    private void stopRenewing() {
        renewing = false;
        lock.lock();
        nextRenewal.cancel(false);
        lock.unlock();
    }

    private void stopSharing() {
        if (sharing.getAndSet(false) && shared != null) {
            shared.release();
        }
    }

    private void checkNotEnded() throws UsageException {
        if (ended) {
            throw Errors.wrongState("the call has ended, and so has its attempt");
        }
    }

    private static OutcomeUnknownException notRecorded(SQLException cause) {
        return Errors.outcomeUnknown("the work has run, but its outcome is not recorded", cause);
    }
}
