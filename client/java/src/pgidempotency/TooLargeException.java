package pgidempotency;

/** A key, response or checkpoint is larger than the server stores. */
public final class TooLargeException extends IdempotencyException {
    private static final long serialVersionUID = 1L;

    TooLargeException(String message, String sqlState, Throwable cause) {
        super(message, sqlState, cause);
    }
}
