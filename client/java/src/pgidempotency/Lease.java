package pgidempotency;

import static java.lang.System.Logger.Level.WARNING;
import static java.util.concurrent.TimeUnit.MILLISECONDS;

import java.sql.ResultSet;
import java.sql.SQLException;
import java.util.UUID;
import java.util.concurrent.CountDownLatch;

/** A committed claim, kept alive while its work runs outside the database. */
final class Lease implements Attempt {
    /** A lease that the server's policy sets is renewed this soon, which tells us its length. */
    private static final long FIRST_RENEWAL_MS = 100;
    private static final long RENEWAL_RETRY_MS = 1000;
    private static final int RENEWALS_PER_LEASE = 3;

    private final Line line;
    private final Request request;

    /** Our own, so that a claim whose reply was lost can be sent again, and leaves no key in doubt. */
    private final UUID token = UUID.randomUUID();
    private final CountDownLatch stopped = new CountDownLatch(1);

    private UUID derivedKey;
    private int number;
    private String checkpoint;
    private volatile boolean lost;
    private volatile boolean released;

    Lease(Line line, Request request) {
        this.line = line;
        this.request = request;
    }

    <E extends Exception> Answer run(Work<Attempt, E> work) throws SQLException, E {
        Answer found = line.insist("SELECT " + Answer.COLUMNS + ", attempt, checkpoint, idempotency.derive_key(?, ?)"
                + " FROM idempotency.claim(?, ?, " + request.fingerprintSql() + ", ?, ?, ?, ?, ?, ?, ?)",
                this::readClaim, request.scope, request.key, request.scope, request.key, request.fingerprintValue(),
                request.operation, request.ttl, request.lease, request.maxWait, request.takeover, request.subject,
                token);
        if (found.outcome() != Outcome.ACQUIRED) {
            return found;
        }

        Response response;
        try {
            response = Response.orEmpty(renewingDuring(work));
        } catch (Throwable error) {
            releaseAfter(error);
            throw error;
        }
        if (released) {
            free();
        } else {
            settle(response.finishing(), request.scope, request.key, token,
                    response.result(), response.status(), response.body());
        }
        return Answer.acquired(response);
    }

    @Override
    public UUID derivedKey() {
        return derivedKey;
    }

    @Override
    public UUID derivedKey(String step) throws SQLException {
        return line.insist("SELECT idempotency.derive_key(?, ?, ?)", row -> row.getObject(1, UUID.class),
                request.scope, request.key, step);
    }

    @Override
    public int number() {
        return number;
    }

    @Override
    public String checkpoint() {
        return checkpoint;
    }

    @Override
    public void saveCheckpoint(String json) throws SQLException {
        line.insist("SELECT idempotency.checkpoint(?, ?, ?, ?)", row -> null, request.scope, request.key, token, json);
    }

    @Override
    public boolean isLost() {
        return lost;
    }

    @Override
    public void release() {
        released = true;
    }

    private Answer readClaim(ResultSet row) throws SQLException {
        derivedKey = row.getObject("derive_key", UUID.class);
        number = row.getInt("attempt");
        checkpoint = row.getString("checkpoint");
        return Answer.read(row);
    }

    private <E extends Exception> Response renewingDuring(Work<Attempt, E> work) throws SQLException, E {
        Thread renewer = new Thread(this::renewUntilStopped, "pg-idempotency-lease");
        renewer.setDaemon(true);
        renewer.start();
        try {
            return work.run(this);
        } finally {
            stopped.countDown();
        }
    }

    private void renewUntilStopped() {
        long pause = request.lease == null ? FIRST_RENEWAL_MS : request.lease.toMillis() / RENEWALS_PER_LEASE;
        try {
            while (!lost && !stopped.await(Math.max(pause, 1), MILLISECONDS)) {
                pause = renew(pause);
            }
        } catch (InterruptedException interrupted) {
            Thread.currentThread().interrupt();
        }
    }

    /** Returns the pause before the next renewal. One that comes after the finish changes nothing. */
    private long renew(long pause) {
        try {
            double secondsLeft = line.send("SELECT pg_catalog.date_part('epoch', idempotency.extend(?, ?, ?, ?)"
                    + " - pg_catalog.clock_timestamp())", row -> row.getDouble(1),
                    request.scope, request.key, token, request.lease);
            return (long) (secondsLeft * 1000 / RENEWALS_PER_LEASE);
        } catch (SQLException error) {
            if (stopped.getCount() > 0) {
                lost = error instanceof LeaseLostException;
                Errors.LOG.log(WARNING, "could not renew a lease", error);
            }
            return Math.min(pause, RENEWAL_RETRY_MS);
        }
    }

    /** A call may still be in flight, so the lease is left to run out, unless the work knows better. */
    private void releaseAfter(Throwable error) {
        try {
            if (released) {
                free();
            }
        } catch (SQLException alsoFailed) {
            error.addSuppressed(alsoFailed);
        }
    }

    private void free() throws SQLException {
        settle("SELECT idempotency.release(?, ?, ?)", request.scope, request.key, token);
    }

    private void settle(String sql, Object... values) throws SQLException {
        try {
            line.insist(sql, row -> null, values);
        } catch (ConnectionFailedException error) {
            throw Errors.outcomeUnknown("the work has run, but its outcome is not recorded", error);
        } catch (SQLException error) {
            // ID005: a try whose reply was lost has recorded it.
            if (!"ID005".equals(error.getSQLState())) {
                throw error;
            }
        }
    }
}
