package pgidempotency;

import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.lang.reflect.Proxy;
import java.sql.CallableStatement;
import java.sql.Connection;
import java.sql.DatabaseMetaData;
import java.sql.PreparedStatement;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.sql.Statement;
import java.util.ArrayDeque;
import java.util.Deque;
import java.util.Set;

/**
 * The work's view of our transaction.
 *
 * <p>Each connection that it gives out looks like one fresh from a pool, so that code which begins a
 * transaction in the usual way gets a savepoint. Whatever leads back to the connection is wrapped too.
 * The session's lock is held during each use, so no other thread's statement can follow the end of the call.
 */
final class Guard {
    private static final String SAVEPOINT = "SAVEPOINT pgidem_nested";

    private static final Set<Class<?>> WRAPPED = Set.of(
            Statement.class, PreparedStatement.class, CallableStatement.class, ResultSet.class, DatabaseMetaData.class);

    private static final Set<String> OTHER_WRITES = Set.of("setSavepoint", "insertRow", "updateRow", "deleteRow");

    private final Session session;
    private final Handle given;

    /** Those that have a savepoint, the latest first. */
    private final Deque<Handle> nested = new ArrayDeque<>();
    private final Listeners listeners;
    private Session.Step beforeCommit = () -> { };
    private boolean ended;
    private boolean undidOthers;
    private volatile boolean closed;

    Guard(Session session, Listeners listeners) {
        this.session = session;
        this.listeners = listeners;
        given = new Handle(true);
    }

    Session session() {
        return session;
    }

    Listeners listeners() {
        return listeners;
    }

    /** Runs the step whenever the work commits a transaction of its own. */
    void beforeEachCommit(Session.Step step) {
        beforeCommit = step;
    }

    /** The work's {@code tx}. */
    Connection connection() {
        return given.connection;
    }

    /** Another connection to the same transaction, with the auto-commit that the pool's connections have. */
    Connection lend() {
        return new Handle(session.isJoined() || session.foundAutoCommit()).connection;
    }

    /** Takes no more statements, and waits for one that another thread is running. */
    void close() {
        session.lock.lock();
        closed = true;
        session.lock.unlock();
    }

    /** Throws if the work has lost or ended the transaction. */
    void verifyAlive() throws SQLException {
        if (session.isClosed() || session.isLost()) {
            throw Errors.connectionLost();
        }
        ended |= !session.inTransaction();
        if (ended) {
            throw Errors.transactionEnded(null);
        }
    }

    /** Throws if the work's writes must not be committed. The server says so if a statement has failed. */
    void verify() throws SQLException {
        verifyAlive();
        if (nested.stream().anyMatch(handle -> handle.used)) {
            throw new TransactionEndedException("the work left a transaction of its own open", "25001", null);
        }
        if (undidOthers) {
            throw new TransactionEndedException("a transaction of the work was rolled back or abandoned, and took the"
                    + " statements of another connection with it: commit it, or put those in outside()", "25001", null);
        }
    }

    /** One connection of the work's, and all that came of it. */
    private final class Handle {
        private final Connection connection = (Connection) wrap(Connection.class, session.connection());
        private boolean autoCommit;
        private boolean readOnly;

        /** Whether a statement has run in its savepoint. */
        private boolean used;

        /** Whether another connection's has, whose code takes it for done. */
        private boolean holdsOthers;
        private int earlierListeners;

        Handle(boolean autoCommit) {
            this.autoCommit = autoCommit;
        }

        private Object wrap(Class<?> type, Object target) {
            return Proxy.newProxyInstance(Guard.class.getClassLoader(), new Class<?>[] {type},
                    (proxy, method, arguments) -> invoke(proxy, target, method, arguments));
        }

        private Object invoke(Object proxy, Object target, Method method, Object[] arguments) throws Throwable {
            String name = method.getName();
            if (name.equals("close") && proxy != connection) {
                return forward(target, method, arguments);
            }
            return switch (name) {
                case "equals" -> proxy == arguments[0];
                case "hashCode", "toString" -> forward(target, method, arguments);
                case "isClosed" -> closed || (Boolean) forward(target, method, arguments);
                case "cancel", "abort" -> closed ? null : forward(target, method, arguments);
                default -> {
                    session.lock.lock();
                    try {
                        yield use(proxy, target, method, arguments == null ? new Object[0] : arguments);
                    } finally {
                        session.lock.unlock();
                    }
                }
            };
        }

        private Object use(Object proxy, Object target, Method method, Object[] arguments) throws Throwable {
            String name = method.getName();
            Object first = arguments.length == 0 ? null : arguments[0];

            if (name.equals("close")) {
                // As a pool would, undo what was left open. The work's tx is not the work's to close.
                if (this != given && !closed && !session.isClosed() && nested.contains(this)) {
                    end(false);
                }
                return null;
            }
            if (closed) {
                throw Errors.wrongState("the call has ended, and so has its transaction");
            }
            if (session.isClosed()) {
                throw Errors.connectionLost();
            }
            if (name.equals("unwrap") && ((Class<?>) first).isInstance(proxy)) {
                return proxy;
            }
            if (proxy == connection) {
                switch (name) {
                    case "getAutoCommit":
                        return autoCommit;
                    case "isReadOnly":
                        return readOnly;
                    case "setReadOnly":
                        readOnly = (Boolean) first;
                        return null;
                    case "setAutoCommit":
                        setAutoCommit((Boolean) first);
                        return null;
                    case "setTransactionIsolation":
                        checkIsolation((Integer) first);
                        return null;
                    case "commit", "rollback":
                        if (first == null) {
                            ended |= autoCommit;
                            if (name.equals("commit")) {
                                beforeCommit.run();
                            }
                            end(name.equals("commit"));
                            return null;
                        }
                        break;
                    default:
                        break;
                }
            }

            boolean runs = name.startsWith("execute") || OTHER_WRITES.contains(name);
            if (first instanceof String sql && (runs || name.startsWith("prepare") || name.equals("addBatch"))) {
                ended |= TransactionControl.endsTransaction(sql);
            }
            if (runs || ended) {
                verifyAlive();
            }
            if (runs && !autoCommit) {
                begin();
                used = true;
            }

            Object result = forward(target, method, arguments);
            if (runs) {
                noteStatements();
            }
            Class<?> type = method.getReturnType();
            if (type == Connection.class) {
                return connection;
            }
            return result != null && WRAPPED.contains(type) ? wrap(type, result) : result;
        }

        /** The savepoint is made at once, so that savepoints nest as the code does that asked for them. */
        private void setAutoCommit(boolean on) throws SQLException {
            if (on && !autoCommit) {
                end(true);
            } else if (!on && autoCommit) {
                verifyAlive();
                begin();
            }
            autoCommit = on;
        }

        private void checkIsolation(int wanted) throws SQLException {
            if (wanted > session.connection().getTransactionIsolation()) {
                throw Errors.wrongState("a nested transaction cannot be stricter than the key's: set the option"
                        + " isolation on the request or the filter");
            }
        }

        private void begin() throws SQLException {
            if (!nested.contains(this)) {
                session.execute(SAVEPOINT);
                nested.push(this);
                earlierListeners = listeners.count();
            }
        }

        /** This connection's statements now stand or fall with the latest savepoint, whoever has made that. */
        private void noteStatements() {
            Handle latest = nested.peek();
            if (latest != null && latest != this) {
                latest.holdsOthers = true;
            }
        }

        /** Only code that rolls back on {@code tx} knows that other connections share its transaction. */
        private void undo() throws SQLException {
            session.execute("ROLLBACK TO " + SAVEPOINT + "; RELEASE " + SAVEPOINT);
            undidOthers |= holdsOthers && this != given;
            listeners.undoAfter(earlierListeners);
        }

        private void end(boolean keep) throws SQLException {
            verifyAlive();
            if (!nested.contains(this)) {
                return;
            }
            if (nested.peek() != this) {
                ended = true;
                throw new TransactionEndedException(
                        "two transactions of the work overlap: end the later one first", "25001", null);
            }
            nested.pop();
            try {
                if (keep) {
                    session.execute("RELEASE " + SAVEPOINT);
                    if (used || holdsOthers) {
                        noteStatements();
                    }
                } else {
                    undo();
                }
            } catch (SQLException error) {
                // As with any transaction, a commit that fails has rolled back. A rollback that fails spoils all.
                ended = true;
                if (keep && "25P02".equals(error.getSQLState())) {
                    undo();
                    ended = false;
                }
                throw error;
            } finally {
                used = false;
                holdsOthers = false;
            }
        }

        private Object forward(Object target, Method method, Object[] arguments) throws Throwable {
            try {
                return method.invoke(target, arguments);
            } catch (InvocationTargetException wrapper) {
                throw wrapper.getCause() instanceof SQLException error ? session.explain(error) : wrapper.getCause();
            }
        }
    }
}
