package pgidempotency;

import java.sql.SQLException;

/** A place to get a session from. */
@FunctionalInterface
interface Connector {
    Session open() throws SQLException;
}
