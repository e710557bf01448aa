package pgidempotency;

import java.sql.Connection;
import java.sql.SQLException;

/**
 * Work that is done once, and has no response.
 *
 * @param <E> a checked exception of its own, which the call passes on
 */
@FunctionalInterface
public interface Action<E extends Exception> {
    /** Does the work, writing through {@code tx}. */
    void run(Connection tx) throws SQLException, E;
}
