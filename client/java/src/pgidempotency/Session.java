package pgidempotency;

import static java.lang.System.Logger.Level.DEBUG;
import static java.nio.charset.StandardCharsets.UTF_8;

import java.sql.Connection;
import java.sql.PreparedStatement;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.sql.SQLWarning;
import java.sql.Types;
import org.postgresql.PGStatement;
import org.postgresql.core.BaseConnection;
import org.postgresql.core.TransactionState;
import org.postgresql.util.PSQLWarning;

/**
 * One call's use of a connection.
 *
 * <p>Nothing is prepared by name, because a pooler may send each transaction to another backend.
 * That rules out {@link Connection#commit}, which the driver prepares.
 */
final class Session implements AutoCloseable {
    /** Makes a value of a statement's only row. */
    @FunctionalInterface
    interface Reader<T> {
        T read(ResultSet row) throws SQLException;
    }

    private final Connection connection;
    private final BaseConnection driver;
    private final boolean borrowed;
    private final boolean foundAutoCommit;
    private final boolean joined;

    Session(Connection connection, Source source) throws SQLException {
        this.connection = connection;
        borrowed = source.isPool();
        try {
            foundAutoCommit = connection.getAutoCommit();
        } catch (SQLException error) {
            throw error instanceof IdempotencyException ? error : Errors.connectionFailed(error);
        }
        driver = connection.unwrap(BaseConnection.class);
        if (state() == TransactionState.FAILED) {
            throw Errors.wrongState("the transaction has failed already: roll it back first");
        }
        if (borrowed && state() == TransactionState.OPEN) {
            // To join it might leave the commit to nobody, and to commit it might end a framework's.
            throw Errors.wrongState("the DataSource gave out a connection in a transaction: make the pool commit its"
                    + " own statements, or to join a framework's transaction, pass its Connection");
        }
        joined = state() == TransactionState.OPEN || source.manualIsOpen() && !foundAutoCommit;
    }

    Connection connection() {
        return connection;
    }

    /** Whether the transaction is the caller's. */
    boolean isJoined() {
        return joined;
    }

    TransactionState state() {
        return driver.getTransactionState();
    }

    /** The driver closes a connection on any error or timeout of its socket. */
    boolean isLost() {
        return driver.getQueryExecutor().isClosed();
    }

    void execute(String sql) throws SQLException {
        query(sql, row -> null);
    }

    /** Runs one of our statements. Null if it gives no row. */
    <T> T query(String sql, Reader<T> reader, Object... values) throws SQLException {
        try (PreparedStatement statement = connection.prepareStatement(sql)) {
            statement.unwrap(PGStatement.class).setPrepareThreshold(0);
            for (int i = 0; i < values.length; i++) {
                bind(statement, i + 1, values[i]);
            }
            boolean hasRows = statement.execute();
            checkReplicated(statement.getWarnings());
            ResultSet rows = hasRows ? statement.getResultSet() : null;
            return hasRows && rows.next() ? reader.read(rows) : null;
        } catch (IdempotencyException error) {
            throw error;
        } catch (SQLException error) {
            throw isLost() ? Errors.connectionFailed(error) : Errors.translate(error);
        }
    }

    /** The same, for a statement that commits. */
    <T> T commit(String sql, Reader<T> reader, Object... values) throws SQLException {
        boolean sent = !isLost();
        try {
            return query(sql, reader, values);
        } catch (ConnectionFailedException error) {
            throw sent ? Errors.outcomeUnknown("the connection was lost during the commit", error) : error;
        }
    }

    /** Never throws, since what has been committed stands. */
    @Override
    public void close() {
        try {
            try {
                restore();
            } finally {
                if (borrowed) {
                    connection.close();
                }
            }
        } catch (SQLException error) {
            Errors.LOG.log(DEBUG, "could not give a connection back", error);
        }
    }

    private void restore() throws SQLException {
        if (joined) {
            return;
        }
        if (isLost() || state() != TransactionState.IDLE) {
            // The rollback failed, and to turn auto-commit on would commit.
            connection.abort(Runnable::run);
        } else {
            connection.setAutoCommit(foundAutoCommit);
        }
    }

    /** The server takes each type from the function's signature. A Duration's text is an interval's. */
    private static void bind(PreparedStatement statement, int index, Object value) throws SQLException {
        if (value instanceof byte[] bytes) {
            statement.setBytes(index, bytes);
        } else if (value instanceof String text && !UTF_8.newEncoder().canEncode(text)) {
            // The driver would send "?" for it, which makes different keys alike.
            throw new UsageException("an argument holds half of a surrogate pair", "22021", null);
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
}
