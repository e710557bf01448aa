package pgidempotency;

import java.sql.SQLException;

/** The base of this package's errors. An error in the work's own SQL stays the driver's. */
public class IdempotencyException extends SQLException {
    private static final long serialVersionUID = 1L;

    IdempotencyException(String message, String sqlState, Throwable cause) {
        super(message, sqlState, cause);
    }
}
