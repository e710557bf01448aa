package pgidempotency;

import java.sql.SQLException;

/** Statements that each commit alone, on a connection that is held for no longer. */
final class Autocommit {
    private static final int CONFLICT_RETRIES = 5;

    /** The pauses between tries on new connections: about as long as a restart takes. */
    private static final long[] PAUSES_MS = {0, 100, 200, 400, 800, 1600};

    private Autocommit() {
    }

    static <T> T send(Connector connector, Sql sql, Session.Reader<T> reader) throws SQLException {
        try (Session session = connector.open()) {
            return send(session, CONFLICT_RETRIES, sql, reader);
        }
    }

    /** Sends it again after a serialization failure or a deadlock. */
    static <T> T send(Session session, int retries, Sql sql, Session.Reader<T> reader) throws SQLException {
        for (int left = retries; ; left--) {
            try {
                session.connection().setAutoCommit(true);
                return session.commit(session.limited(sql), reader);
            } catch (SQLException error) {
                if (left == 0 || !Errors.isConflict(error)) {
                    throw session.explain(error);
                }
            }
        }
    }

    /**
     * Sends a statement that is safe to repeat, and does so for as long as a lost connection may come back.
     *
     * @param again gives the connections after the first; null if there are none
     */
    static <T> T insist(Connector first, Connector again, Sql sql, Session.Reader<T> reader) throws SQLException {
        SQLException worst = null;
        for (int tries = 0; ; tries++) {
            try {
                return send(tries == 0 ? first : again, sql, reader);
            } catch (ConnectionFailedException | OutcomeUnknownException error) {
                worst = worst instanceof OutcomeUnknownException ? worst : error;
                if (again == null || tries == PAUSES_MS.length || !pause(PAUSES_MS[tries])) {
                    throw worst;
                }
            }
        }
    }

    /** False if the thread was interrupted. */
    static boolean pause(long milliseconds) {
        try {
            Thread.sleep(milliseconds);
            return true;
        } catch (InterruptedException interrupted) {
            Thread.currentThread().interrupt();
            return false;
        }
    }
}
