package pgidempotency;

import java.sql.Connection;
import java.sql.SQLException;
import java.time.Duration;
import javax.sql.DataSource;

/**
 * Where a client's connections come from: one of {@code dataSource} and {@code connection} is null.
 *
 * @param reserve the application's own choice of {@link Reserve}, or null
 * @param poolTimeout how long to wait for the pool, or null for as long as the pool does
 */
record Database(DataSource dataSource, Connection connection, DataSource reserve, Duration poolTimeout) {
    /** Spring is optional, so nothing may touch the class that uses it unless this is true. */
    static final boolean HAS_SPRING = hasClass("org.springframework.jdbc.datasource.ConnectionHolder");

    static boolean hasClass(String name) {
        try {
            Class.forName(name, false, Database.class.getClassLoader());
            return true;
        } catch (ClassNotFoundException absent) {
            return false;
        }
    }

    /** What is under the wrappers that hand out a thread's transaction. */
    static DataSource poolOf(DataSource dataSource) {
        DataSource target = HAS_SPRING ? Spring.target(dataSource) : dataSource;
        JoiningDataSource joining = unwrap(target, JoiningDataSource.class);
        return joining == null ? target : joining.pool();
    }

    /** Null if it wraps no such thing. Some pools throw in place of saying no. */
    static <T> T unwrap(DataSource dataSource, Class<T> type) {
        try {
            return dataSource.isWrapperFor(type) ? dataSource.unwrap(type) : null;
        } catch (SQLException | UnsupportedOperationException unsupported) {
            return null;
        }
    }

    /** JDBC has no timeout for one request to a pool, but pools stop waiting when the thread is interrupted. */
    static Connection connect(DataSource from, Duration timeout) throws ConnectionFailedException {
        Deadline deadline = timeout == null ? null : new Deadline(timeout);
        if (deadline != null) {
            deadline.onExpiry(Thread.currentThread()::interrupt);
        }
        try {
            return from.getConnection();
        } catch (SQLException error) {
            throw deadline == null || !deadline.isExpired() ? Errors.connectionFailed(error)
                    : new ConnectionFailedException("no connection came free within " + timeout.toMillis() + " ms",
                            "08001", error);
        } finally {
            if (deadline != null && !deadline.stop()) {
                Thread.interrupted();
            }
        }
    }

    static Session borrow(DataSource from, Duration timeout) throws SQLException {
        Connection borrowed = connect(from, timeout);
        return Session.pooled(borrowed, borrowed::close);
    }

    boolean isPool() {
        return dataSource != null;
    }

    DataSource pool() {
        return poolOf(dataSource);
    }

    Database withPoolTimeout(Duration timeout) {
        return new Database(dataSource, connection, reserve, timeout);
    }

    /** A session in the transaction that this thread has open, if there is one. */
    Session open() throws SQLException {
        if (!isPool()) {
            return Session.given(connection);
        }
        if (HAS_SPRING && Spring.hidesTransaction()) {
            throw Errors.wrongState("the key cannot join this JPA transaction, whose connection Spring does not know:"
                    + " give JpaTransactionManager the DataSource, and the JpaDialect of your provider");
        }
        Connection current = currentTransaction();
        return current == null ? borrow(pool(), poolTimeout) : Session.given(current);
    }

    /** A session that is in no transaction. A thread that holds a connection must not queue for a second. */
    Session openApart() throws SQLException {
        if (isPool()) {
            return currentTransaction() == null ? borrow(pool(), poolTimeout) : Reserve.forOutside(this);
        }
        Session session = Session.given(connection);
        if (session.isJoined()) {
            throw Errors.wrongState("this call must commit by itself, so it cannot be part of a transaction: pass a"
                    + " DataSource, or a connection with auto-commit on");
        }
        return session;
    }

    /** Spring's comes first, because inside a key's transaction it is a savepoint of that. */
    Connection currentTransaction() throws SQLException {
        if (!isPool()) {
            return null;
        }
        DataSource pool = pool();
        Connection springs = HAS_SPRING ? Spring.currentTransaction(pool) : null;
        Context context = Context.on(pool);
        return springs != null || context == null ? springs : context.guard().connection();
    }
}
