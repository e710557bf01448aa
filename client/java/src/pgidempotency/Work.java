package pgidempotency;

import java.sql.SQLException;

/**
 * Work that is done once, and whose response is replayed.
 *
 * @param <T> what it is given: a connection, or an {@link Attempt}
 * @param <E> a checked exception of its own, which the call passes on
 */
@FunctionalInterface
public interface Work<T, E extends Exception> {
    /** Does the work. Null stands for a response of 200 with no body. */
    Response run(T given) throws SQLException, E;
}
