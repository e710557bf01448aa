package pgidempotency;

import static java.lang.System.Logger.Level.DEBUG;

import java.sql.Connection;
import java.sql.SQLException;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.locks.Lock;
import java.util.concurrent.locks.ReentrantLock;
import javax.sql.DataSource;
import org.postgresql.PGConnection;

/**
 * Stands in for a {@link Reserve}: one connection that all of a pool's open leases keep between them,
 * so that a busy pool cannot hold up their renewals.
 */
final class SharedConnection implements Connector {
    private static final Map<DataSource, SharedConnection> IN_USE = new ConcurrentHashMap<>();

    private final DataSource pool;
    private final Lock lock = new ReentrantLock();
    private Connection connection;

    /** Changed only under the map's lock for this pool. Once it has fallen to zero, it stays there. */
    private volatile int users;

    private SharedConnection(DataSource pool) {
        this.pool = pool;
    }

    /** Takes the connection now, before the work can exhaust the pool. */
    static SharedConnection retain(DataSource pool) {
        SharedConnection shared = IN_USE.compute(pool, (key, found) -> {
            SharedConnection kept = found == null ? new SharedConnection(pool) : found;
            kept.users++;
            return kept;
        });
        try {
            shared.open().close();
        } catch (SQLException error) {
            Errors.LOG.log(DEBUG, "no connection for renewals yet", error);
        }
        return shared;
    }

    void release() {
        IN_USE.compute(pool, (key, found) -> --users == 0 ? null : found);
        lock.lock();
        try {
            giveBack();
        } catch (SQLException error) {
            Errors.LOG.log(DEBUG, "could not give a connection back", error);
        }
    }

    @Override
    public Session open() throws SQLException {
        lock.lock();
        try {
            connection = connection == null ? Database.connect(pool, Reserve.TIMEOUT) : connection;
        } catch (SQLException | RuntimeException error) {
            lock.unlock();
            throw error;
        }
        return Session.pooled(connection, this::giveBack);
    }

    private void giveBack() throws SQLException {
        try {
            if (connection != null && (users == 0 || isLost())) {
                Connection unwanted = connection;
                connection = null;
                unwanted.close();
            }
        } finally {
            lock.unlock();
        }
    }

    private boolean isLost() {
        try {
            return connection.isClosed() || ((Connection) connection.unwrap(PGConnection.class)).isClosed();
        } catch (SQLException error) {
            return true;
        }
    }
}
