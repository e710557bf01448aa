package pgidempotency;

import static java.lang.System.Logger.Level.WARNING;

import java.sql.Connection;
import java.sql.SQLException;
import java.util.Set;
import pgidempotency.Listeners.Fate;

/**
 * One call's transaction: our own, or a savepoint in the caller's. Closing it undoes what is not
 * committed, and closes the session.
 *
 * <p>The work runs in a further savepoint. That lets us undo its writes alone, and while it exists, this
 * is still the transaction that took the key.
 */
final class Transaction implements AutoCloseable {
    private static final String CALL = "SAVEPOINT pgidem_call";
    private static final String WORK = "SAVEPOINT pgidem_work";

    /** We hold the key, so only the work can have undone or settled its claim, or our savepoint. */
    private static final Set<String> UNDONE = Set.of("ID001", "ID002", "ID005", "25P01", "3B001");

    private final Session session;
    private final Listeners listeners = new Listeners();
    private Guard guard;
    private Context context;

    /** The key's transaction that this one is a savepoint of, or null. */
    private Context outer;

    /** What closing it now would mean. */
    private Fate fate = Fate.ROLLED_BACK;

    Transaction(Session session) throws SQLException {
        this.session = session;
        try {
            if (session.isJoined()) {
                session.execute(CALL);
            } else {
                session.connection().setAutoCommit(false);
            }
        } catch (SQLException error) {
            session.close();
            throw "25P02".equals(error.getSQLState())
                    ? Errors.wrongState("the transaction has failed already: roll it back first")
                    : session.explain(error);
        }
    }

    Session session() {
        return session;
    }

    /** Runs the first statement. The isolation level may be null, and does not apply to the caller's transaction. */
    <T> T begin(Isolation isolation, Sql sql, Session.Reader<T> reader) throws SQLException {
        Sql first = session.limited(sql).then(WORK);
        return session.query(isolation == null || session.isJoined() ? first : first.after(isolation.statement()),
                reader);
    }

    /** Hands the transaction to the work, and to the pool's users on this thread, until {@link #leave}. */
    Connection enter(Database database, Context.Kind kind) throws SQLException {
        guard = new Guard(session, listeners);
        outer = database.isPool() && session.isJoined() ? Context.on(database.pool()) : null;
        context = database.isPool() ? new Context(database, guard, kind) : null;
        return guard.connection();
    }

    void leave() {
        if (context != null) {
            context.close();
            context = null;
        }
        if (guard != null) {
            guard.close();
        }
    }

    /** Runs a last statement, and commits it with the work's writes, in one round trip. */
    <T> T commit(Sql sql, Session.Reader<T> reader) throws SQLException {
        guard.verify();
        return end(sql.after("RELEASE " + WORK).then(ending()), reader);
    }

    void commit() throws SQLException {
        guard.verify();
        end(new Sql("RELEASE " + WORK).then(ending()), row -> null);
    }

    /** Undoes the work's writes, runs a statement, and leaves the transaction open. */
    <T> T withoutWork(Sql sql, Session.Reader<T> reader) throws SQLException {
        guard.verifyAlive();
        listeners.undoAfter(0);
        try {
            return session.query(sql.after("ROLLBACK TO " + WORK), reader);
        } catch (SQLException error) {
            throw blameWork(error);
        }
    }

    /** Commits a transaction in which no work ran, or after {@link #withoutWork}. */
    void end() throws SQLException {
        if (guard == null) {
            session.execute(ending());
            fate = Fate.COMMITTED;
        } else {
            end(new Sql(ending()), row -> null);
        }
    }

    /** Never throws, so as not to hide the error that led here. */
    @Override
    public void close() {
        try (session) {
            leave();
            if (fate != Fate.COMMITTED && !session.isClosed() && !session.isLost()) {
                rollback();
            }
        }
        // The connection is back in the pool, where a listener may want it.
        if (outer != null && fate == Fate.COMMITTED) {
            listeners.moveTo(outer.guard().listeners());
        }
        listeners.tell(fate);
    }

    private <T> T end(Sql last, Session.Reader<T> reader) throws SQLException {
        try {
            T value = session.isJoined() ? session.query(last, reader) : session.commit(last, reader);
            fate = Fate.COMMITTED;
            return value;
        } catch (OutcomeUnknownException error) {
            fate = Fate.UNKNOWN;
            throw error;
        } catch (SQLException error) {
            throw blameWork(error);
        }
    }

    private String ending() {
        return session.isJoined() ? "RELEASE " + CALL : "COMMIT";
    }

    private void rollback() {
        try {
            if (session.isJoined()) {
                session.execute("ROLLBACK TO " + CALL + "; RELEASE " + CALL);
                if (guard != null && Database.HAS_SPRING) {
                    Spring.forbidCommitOfOrmSession();
                }
            } else if (session.inTransaction()) {
                session.execute("ROLLBACK");
            }
        } catch (SQLException error) {
            // The driver's commit() is silent about an aborted transaction, and with autosave there is none.
            Errors.LOG.log(WARNING, "could not roll back, so the connection is dropped", error);
            session.abort();
        }
    }

    private static SQLException blameWork(SQLException error) {
        return UNDONE.contains(String.valueOf(error.getSQLState())) ? Errors.transactionEnded(error) : error;
    }
}
