package pgidempotency;

import static java.lang.System.Logger.Level.DEBUG;

import java.sql.Connection;
import java.sql.SQLException;
import java.util.Arrays;
import java.util.Set;
import org.postgresql.core.TransactionState;

/** One call's transaction: our own, or a savepoint in the caller's. Closing it undoes what is not committed. */
final class Unit implements AutoCloseable {
    private static final String SAVEPOINT = "SAVEPOINT pgidem_call";

    /** We hold the key, so only the work can have undone or settled its claim, or our savepoint. */
    private static final Set<String> UNDONE = Set.of("ID001", "ID002", "ID005", "25P01", "3B001");

    private final Session session;
    private boolean open = true;

    Unit(Session session) throws SQLException {
        this.session = session;
        if (session.isJoined()) {
            session.execute(SAVEPOINT);
        } else {
            session.connection().setAutoCommit(false);
        }
    }

    /** A column for {@link #commit}'s {@code xid}. It takes none unless {@code condition} holds. */
    static String xidIf(String condition) {
        return "CASE WHEN " + condition + " THEN pg_catalog.txid_current() END AS xid";
    }

    <E extends Exception> Response perform(Work<Connection, E> work) throws SQLException, E {
        Guard guard = new Guard(session);
        Response response;
        try {
            response = work.run(guard.connection());
        } finally {
            guard.close();
        }
        guard.verify();
        return Response.orEmpty(response);
    }

    /** Runs a last SELECT and commits, provided that this is still the transaction that took the key. */
    void commit(long xid, String select, Object... values) throws SQLException {
        Object[] withXid = Arrays.copyOf(values, values.length + 1);
        withXid[values.length] = xid;
        try {
            String sql = select + " WHERE pg_catalog.txid_current_if_assigned() = ?";
            if (session.query(sql, row -> true, withXid) == null) {
                throw Errors.transactionEnded(null);
            }
            if (session.isJoined()) {
                end();
                return;
            }
        } catch (SQLException error) {
            throw UNDONE.contains(String.valueOf(error.getSQLState())) ? Errors.transactionEnded(error) : error;
        }
        session.commit("COMMIT", row -> null);
        open = false;
    }

    /** Ends a unit whose outcome cannot be unknown: it is a savepoint, or has written nothing. */
    void end() throws SQLException {
        session.execute(session.isJoined() ? "RELEASE " + SAVEPOINT : "COMMIT");
        open = false;
    }

    /** Never throws, so as not to hide the error that led here. */
    @Override
    public void close() {
        if (!open || session.state() == TransactionState.IDLE) {
            return;
        }
        try {
            session.execute(session.isJoined() ? "ROLLBACK TO " + SAVEPOINT + "; RELEASE " + SAVEPOINT : "ROLLBACK");
        } catch (SQLException error) {
            // A caller's transaction is now aborted, and the session drops a connection with one of ours.
            Errors.LOG.log(DEBUG, "could not roll back", error);
        }
    }
}
