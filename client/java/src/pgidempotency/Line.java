package pgidempotency;

import java.sql.SQLException;
import java.util.Set;
import org.postgresql.core.TransactionState;

/**
 * The way to the database for work outside it: statements that each commit alone.
 *
 * <p>It keeps one connection from start to end, so that a busy pool cannot hold up a renewal, and
 * asks the pool for another only if that one is lost.
 */
final class Line implements AutoCloseable {
    private static final Set<String> CONFLICTS = Set.of("40001", "40P01");
    private static final int CONFLICT_RETRIES = 5;

    /** The pauses between tries on new connections: about as long as a restart takes. */
    private static final long[] PAUSES_MS = {0, 100, 200, 400, 800, 1600};

    private final Source source;
    private Session session;
    private boolean closed;

    Line(Source source) throws SQLException {
        this.source = source;
        connect();
    }

    synchronized <T> T send(String sql, Session.Reader<T> reader, Object... values) throws SQLException {
        if (closed) {
            throw Errors.wrongState("the call has ended, and so has its attempt");
        }
        if (session.isLost() && source.isPool()) {
            session.close();
            connect();
        }
        if (!session.isLost() && (session.state() != TransactionState.IDLE || !session.connection().getAutoCommit())) {
            throw Errors.wrongState("the work has begun a transaction on the connection that holds its lease");
        }
        for (int retries = CONFLICT_RETRIES; ; retries--) {
            try {
                return session.commit(sql, reader, values);
            } catch (SQLException error) {
                if (retries == 0 || !CONFLICTS.contains(String.valueOf(error.getSQLState()))) {
                    throw error;
                }
            }
        }
    }

    /** Sends a statement that is safe to repeat, and does so for as long as a lost connection may come back. */
    synchronized <T> T insist(String sql, Session.Reader<T> reader, Object... values) throws SQLException {
        SQLException worst = null;
        for (int tries = 0; ; tries++) {
            try {
                return send(sql, reader, values);
            } catch (ConnectionFailedException | OutcomeUnknownException error) {
                worst = worst instanceof OutcomeUnknownException ? worst : error;
                if (!source.isPool() || !session.isLost() || tries == PAUSES_MS.length || !pause(PAUSES_MS[tries])) {
                    throw worst;
                }
            }
        }
    }

    @Override
    public synchronized void close() {
        closed = true;
        session.close();
    }

    private void connect() throws SQLException {
        Session opened = source.open();
        if (opened.isJoined()) {
            opened.close();
            throw Errors.wrongState("work outside the database cannot be part of a transaction, as its claim must"
                    + " commit first: pass a pool, or a connection with auto-commit on");
        }
        session = opened;
        session.connection().setAutoCommit(true);
    }

    /** False if the thread was interrupted. */
    private static boolean pause(long milliseconds) {
        try {
            Thread.sleep(milliseconds);
            return true;
        } catch (InterruptedException interrupted) {
            Thread.currentThread().interrupt();
            return false;
        }
    }
}
