package pgidempotency;

/** There was no connection, or it was lost or timed out. The call committed nothing. */
public final class ConnectionFailedException extends IdempotencyException {
    private static final long serialVersionUID = 1L;

    ConnectionFailedException(String message, String sqlState, Throwable cause) {
        super(message, sqlState, cause);
    }
}
