package pgidempotency;

/** An argument is not valid, or the connection cannot serve the call in the state that it is in. */
public final class UsageException extends IdempotencyException {
    private static final long serialVersionUID = 1L;

    UsageException(String message, String sqlState, Throwable cause) {
        super(message, sqlState, cause);
    }
}
