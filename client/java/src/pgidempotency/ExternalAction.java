package pgidempotency;

import java.sql.SQLException;

/**
 * Work outside the database that is done once, and has no response.
 *
 * @param <E> a checked exception of its own, which the call passes on
 */
@FunctionalInterface
public interface ExternalAction<E extends Exception> {
    /** Does the work. */
    void run(Attempt attempt) throws SQLException, E;
}
