package pgidempotency;

import static java.lang.System.Logger.Level.DEBUG;
import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.concurrent.TimeUnit.MILLISECONDS;

import java.sql.Connection;
import java.sql.PreparedStatement;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.sql.SQLWarning;
import java.sql.Types;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.locks.Lock;
import java.util.concurrent.locks.ReentrantLock;
import org.postgresql.PGConnection;
import org.postgresql.PGStatement;
import org.postgresql.jdbc.AutoSave;
import org.postgresql.util.PSQLWarning;

/**
 * One call's use of a connection.
 *
 * <p>Nothing is prepared by name, because a pooler may send each transaction to another backend.
 * That rules out {@link Connection#commit}, which the driver prepares.
 */
final class Session implements AutoCloseable {
    /** Makes a value of a statement's first row. */
    @FunctionalInterface
    interface Reader<T> {
        T read(ResultSet row) throws SQLException;
    }

    /** Something to do, such as giving a connection back. */
    @FunctionalInterface
    interface Step {
        void run() throws SQLException;
    }

    private static final int CANCELS = 10;
    private static final long CANCEL_PAUSE_MS = 200;

    /** Held for each statement, ours or the work's. */
    final Lock lock = new ReentrantLock();

    private final Connection connection;
    private final PGConnection driver;

    /** The driver's connection again. A pool's wrapper would answer some questions from memory. */
    private final Connection physical;
    private final Step giveBack;
    private final boolean foundAutoCommit;
    private final boolean joined;
    private final AtomicBoolean closed = new AtomicBoolean();
    private String lockTimeout;

    private Session(Connection connection, boolean pooled, Step giveBack) throws SQLException {
        this.connection = connection;
        this.giveBack = giveBack;
        try {
            foundAutoCommit = connection.getAutoCommit();
            driver = connection.unwrap(PGConnection.class);
        } catch (SQLException error) {
            throw error instanceof IdempotencyException ? error : Errors.connectionFailed(error);
        }
        physical = (Connection) driver;

        // To turn auto-commit off is all that a framework does to begin a transaction.
        joined = inTransaction() || !pooled && !foundAutoCommit;
        if (pooled && joined) {
            // To join it might leave the commit to nobody, and to commit it might end a framework's.
            throw Errors.wrongState("the DataSource gave out a connection in a transaction: make the pool commit its"
                    + " own statements, or to join a framework's transaction, pass its Connection");
        }
    }

    /** On a connection from a pool, whose transaction is ours whatever its auto-commit says. */
    static Session pooled(Connection connection, Step giveBack) throws SQLException {
        try {
            return new Session(connection, true, giveBack);
        } catch (SQLException | RuntimeException error) {
            giveBack.run();
            throw error;
        }
    }

    /** On the caller's connection. */
    static Session given(Connection connection) throws SQLException {
        return new Session(connection, false, () -> { });
    }

    /** Bounds each wait for a lock, since the holder may be a transaction that waits for this one. */
    Session withLockTimeout(String timeout) {
        lockTimeout = timeout;
        return this;
    }

    /** The statement, preceded by what sets the lock timeout for its transaction. */
    Sql limited(Sql sql) {
        return lockTimeout == null ? sql
                : sql.after(Sql.select("pg_catalog.set_config('lock_timeout', '" + lockTimeout + "', true)").text());
    }

    Connection connection() {
        return connection;
    }

    /** Whether the transaction is the caller's. */
    boolean isJoined() {
        return joined;
    }

    boolean foundAutoCommit() {
        return foundAutoCommit;
    }

    boolean isOn(Connection other) throws SQLException {
        return other.unwrap(PGConnection.class) == driver;
    }

    /** JDBC forbids {@code setReadOnly} during a transaction, and the driver knows that without a round trip. */
    boolean inTransaction() {
        try {
            physical.setReadOnly(physical.isReadOnly());
            return false;
        } catch (SQLException error) {
            return "25001".equals(error.getSQLState());
        }
    }

    /** The driver closes a connection on any error or timeout of its socket. */
    boolean isLost() {
        try {
            return physical.isClosed();
        } catch (SQLException error) {
            return true;
        }
    }

    void execute(String sql) throws SQLException {
        query(new Sql(sql), row -> null);
    }

    /** Reads the last of the results. Null if that has no row. */
    <T> T query(Sql sql, Reader<T> reader) throws SQLException {
        if (closed.get()) {
            throw Errors.connectionLost();
        }
        lock.lock();
        try (PreparedStatement statement = connection.prepareStatement(sql.text())) {
            statement.unwrap(PGStatement.class).setPrepareThreshold(0);
            for (int i = 0; i < sql.values().length; i++) {
                bind(statement, i + 1, sql.values()[i]);
            }
            ResultSet rows = lastResult(statement);
            checkReplicated(statement.getWarnings());
            return rows != null && rows.next() ? reader.read(rows) : null;
        } catch (SQLException error) {
            throw Errors.translate(explain(error));
        } finally {
            lock.unlock();
        }
    }

    /** The same, for a statement that commits. */
    <T> T commit(Sql sql, Reader<T> reader) throws SQLException {
        boolean sent = !isLost();
        try {
            return query(sql, reader);
        } catch (ConnectionFailedException error) {
            throw sent ? Errors.outcomeUnknown("the connection was lost during the commit", error) : error;
        }
    }

    /** Reads every row. */
    static <T> Reader<List<T>> all(Reader<T> reader) {
        return rows -> {
            List<T> list = new ArrayList<>();
            do {
                list.add(reader.read(rows));
            } while (rows.next());
            return list;
        };
    }

    /** Names the cause of an error that is due to the connection, in any statement on it. */
    SQLException explain(SQLException error) {
        if (error instanceof IdempotencyException) {
            return error;
        }
        if (isLost()) {
            return Errors.connectionFailed(error);
        }
        if ("25P02".equals(error.getSQLState())) {
            return Errors.aborted(error);
        }
        return lockTimeout != null && "55P03".equals(error.getSQLState()) ? Errors.lockTimeout(error) : error;
    }

    /** From any thread: stops the running statement and drops the connection, which undoes its transaction. */
    void interrupt() {
        if (closed.getAndSet(true)) {
            return;
        }
        try {
            // A backend that waits for a lock does not notice that its client has gone.
            for (int i = 0; i < CANCELS && !isFree(i == 0 ? 0 : CANCEL_PAUSE_MS); i++) {
                driver.cancelQuery();
            }
        } catch (SQLException | InterruptedException error) {
            Errors.LOG.log(DEBUG, "could not cancel a statement", error);
        }
        abort();
        quietly(giveBack);
    }

    /** Drops the connection, so that nobody can commit what is on it. */
    void abort() {
        quietly(() -> connection.abort(Runnable::run));
    }

    boolean isClosed() {
        return closed.get();
    }

    /** Never throws, since what has been committed stands. */
    @Override
    public void close() {
        if (closed.getAndSet(true)) {
            return;
        }
        if (!joined && (isLost() || inTransaction())) {
            // The rollback failed, and to turn auto-commit on would commit.
            abort();
        } else if (!joined) {
            quietly(() -> connection.setAutoCommit(foundAutoCommit));
        }
        quietly(giveBack);
    }

    private boolean isFree(long waitMs) throws InterruptedException {
        boolean free = lock.tryLock(waitMs, MILLISECONDS);
        if (free) {
            lock.unlock();
        }
        return free;
    }

    /** The driver's autosave wraps a statement in a savepoint, whose release would take our savepoints with it. */
    private ResultSet lastResult(PreparedStatement statement) throws SQLException {
        AutoSave autosave = driver.getAutosave();
        driver.setAutosave(AutoSave.NEVER);
        try {
            ResultSet last = null;
            for (boolean hasRows = statement.execute(); hasRows || statement.getUpdateCount() != -1;
                    hasRows = statement.getMoreResults(PreparedStatement.KEEP_CURRENT_RESULT)) {
                last = hasRows ? statement.getResultSet() : last;
            }
            return last;
        } finally {
            driver.setAutosave(autosave);
        }
    }

    /** The server takes each type from the function's signature. A Duration's text is an interval's. */
    private void bind(PreparedStatement statement, int index, Object value) throws SQLException {
        if (value instanceof byte[] bytes) {
            statement.setBytes(index, bytes);
        } else if (value instanceof String[] texts) {
            statement.setArray(index, driver.createArrayOf("text", texts));
        } else if (value != null && !UTF_8.newEncoder().canEncode(value.toString())) {
            // The driver would send "?" for it, which makes different keys alike.
            throw new UsageException("an argument holds half of a surrogate pair", "22021", null);
        } else if (value instanceof Json json) {
            statement.setBytes(index, json.text().getBytes(UTF_8));
        } else {
            statement.setObject(index, value == null ? null : value.toString(), Types.OTHER);
        }
    }

    /** A commit whose wait for a standby is cancelled succeeds, with a warning. */
    private static void checkReplicated(SQLWarning first) throws OutcomeUnknownException {
        for (SQLWarning warning = first; warning != null; warning = warning.getNextWarning()) {
            if (warning instanceof PSQLWarning sent
                    && "SyncRepWaitForLSN".equals(sent.getServerErrorMessage().getRoutine())) {
                throw Errors.outcomeUnknown("the commit may not have reached a standby", warning);
            }
        }
    }

    private static void quietly(Step step) {
        try {
            step.run();
        } catch (SQLException error) {
            Errors.LOG.log(DEBUG, "could not give a connection back", error);
        }
    }
}
