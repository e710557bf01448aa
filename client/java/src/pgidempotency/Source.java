package pgidempotency;

import java.sql.Connection;
import java.sql.SQLException;
import javax.sql.DataSource;

/**
 * Where a client's connections come from: one of {@code pool} and {@code connection} is null.
 *
 * @param manualIsOpen whether auto-commit being off means that the caller has a transaction, even
 *     though the driver has not yet begun it. That is all that a framework does to begin one.
 */
record Source(DataSource pool, Connection connection, boolean manualIsOpen) {
    boolean isPool() {
        return pool != null;
    }

    Session open() throws SQLException {
        if (!isPool()) {
            return new Session(connection, this);
        }
        Connection borrowed;
        try {
            borrowed = pool.getConnection();
        } catch (SQLException error) {
            throw Errors.connectionFailed(error);
        }
        try {
            return new Session(borrowed, this);
        } catch (SQLException | RuntimeException error) {
            try (borrowed) {
                throw error;
            }
        }
    }
}
