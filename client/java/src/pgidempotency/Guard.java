package pgidempotency;

import java.lang.reflect.InvocationHandler;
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
import java.util.Set;
import java.util.concurrent.locks.Lock;
import java.util.concurrent.locks.ReentrantLock;
import java.util.regex.Pattern;
import org.postgresql.core.TransactionState;

/**
 * The work's view of our transaction.
 *
 * <p>It looks like a connection fresh from a pool, with auto-commit on, so that code which begins a
 * transaction in the usual way gets a savepoint. Whatever leads back to the connection is wrapped too.
 */
final class Guard {
    private static final String SAVEPOINT = "SAVEPOINT pgidem_work";

    private static final Set<Class<?>> WRAPPED = Set.of(
            Statement.class, PreparedStatement.class, CallableStatement.class, ResultSet.class, DatabaseMetaData.class);

    private static final Set<String> OTHER_WRITES = Set.of("setSavepoint", "insertRow", "updateRow", "deleteRow");
    private static final Pattern TAKES_SQL = Pattern.compile("prepare.*|execute.*|addBatch");
    private static final Pattern ENDS_TRANSACTION = Pattern.compile(
            "(?:[\\s;]++|--[^\\n]*+|/\\*.*?\\*/)*+"
            + "(?:commit|end|abort|prepare\\s+transaction|rollback(?!\\s+(?:work\\s+|transaction\\s+)?to\\b))\\b",
            Pattern.CASE_INSENSITIVE | Pattern.DOTALL);

    private final Session session;
    private final Connection connection;

    /** Held during each use, so that no other thread's statement can follow the end of the call. */
    private final Lock lock = new ReentrantLock();
    private boolean autoCommit = true;
    private boolean nested;
    private boolean ended;
    private volatile boolean closed;

    Guard(Session session) {
        this.session = session;
        connection = (Connection) wrap(Connection.class, session.connection());
    }

    Connection connection() {
        return connection;
    }

    /** Takes no more statements, and waits for one that another thread is running. */
    void close() {
        lock.lock();
        closed = true;
        lock.unlock();
    }

    /** Throws unless what the work did can be committed. */
    void verify() throws SQLException {
        if (session.isLost()) {
            throw new ConnectionFailedException("the connection to the database was lost in the work", "08006", null);
        }
        checkNotEnded();
        if (session.state() == TransactionState.FAILED) {
            throw new TransactionEndedException(
                    "a statement of the work failed, which aborted the transaction, and the work went on",
                    "25P02", null);
        }
        if (nested) {
            throw new TransactionEndedException("the work left a transaction of its own open", "25001", null);
        }
    }

    private void checkNotEnded() throws SQLException {
        ended |= session.state() == TransactionState.IDLE;
        if (ended) {
            throw Errors.transactionEnded(null);
        }
    }

    private Object wrap(Class<?> type, Object target) {
        return Proxy.newProxyInstance(Guard.class.getClassLoader(), new Class<?>[] {type}, new Handler(target));
    }

    private void setAutoCommit(boolean on) throws SQLException {
        if (on && !autoCommit) {
            endNested(true);
        }
        autoCommit = on;
    }

    /** As in the driver, a transaction begins with its first statement. */
    private void beginNested() throws SQLException {
        if (!autoCommit && !nested) {
            session.execute(SAVEPOINT);
            nested = true;
        }
    }

    private void endNested(boolean keep) throws SQLException {
        ended |= autoCommit;
        checkNotEnded();
        if (nested) {
            session.execute((keep ? "" : "ROLLBACK TO " + SAVEPOINT + "; ") + "RELEASE " + SAVEPOINT);
            nested = false;
        }
    }

    /** Stands for the connection, or for something that came of it. */
    private final class Handler implements InvocationHandler {
        private final Object target;

        Handler(Object target) {
            this.target = target;
        }

        @Override
        public Object invoke(Object proxy, Method method, Object[] arguments) throws Throwable {
            return switch (method.getName()) {
                case "equals" -> proxy == arguments[0];
                case "hashCode", "toString" -> forward(method, arguments);
                case "isClosed" -> closed || (Boolean) forward(method, arguments);
                case "cancel", "abort" -> closed ? null : forward(method, arguments);
                case "close" -> proxy == connection ? null : forward(method, arguments);
                default -> {
                    lock.lock();
                    try {
                        yield use(proxy, method, arguments == null ? new Object[0] : arguments);
                    } finally {
                        lock.unlock();
                    }
                }
            };
        }

        private Object use(Object proxy, Method method, Object[] arguments) throws Throwable {
            String name = method.getName();
            Object first = arguments.length == 0 ? null : arguments[0];

            if (closed) {
                throw Errors.wrongState("the call has ended, and so has its transaction");
            }
            if (name.equals("unwrap") && ((Class<?>) first).isInstance(proxy)) {
                return proxy;
            }
            if (proxy == connection && name.equals("getAutoCommit")) {
                return autoCommit;
            }
            if (first instanceof String sql && TAKES_SQL.matcher(name).matches()) {
                ended |= ENDS_TRANSACTION.matcher(sql).lookingAt();
            }
            checkNotEnded();

            if (name.equals("setAutoCommit")) {
                setAutoCommit((Boolean) first);
                return null;
            }
            if (name.equals("commit") || name.equals("rollback") && arguments.length == 0) {
                endNested(name.equals("commit"));
                return null;
            }
            if (name.startsWith("execute") || OTHER_WRITES.contains(name)) {
                beginNested();
            }

            Object result = forward(method, arguments);
            Class<?> type = method.getReturnType();
            if (type == Connection.class) {
                return connection;
            }
            return result != null && WRAPPED.contains(type) ? wrap(type, result) : result;
        }

        private Object forward(Method method, Object[] arguments) throws Throwable {
            try {
                return method.invoke(target, arguments);
            } catch (InvocationTargetException wrapper) {
                if (wrapper.getCause() instanceof SQLException error && session.isLost()) {
                    throw Errors.connectionFailed(error);
                }
                throw wrapper.getCause();
            }
        }
    }
}
