package pgidempotency;

/** {@code firstTime} found the key running or in doubt. Do not acknowledge the message. */
public final class UnfinishedException extends IdempotencyException {
    private static final long serialVersionUID = 1L;

    UnfinishedException(String message, String sqlState, Throwable cause) {
        super(message, sqlState, cause);
    }
}
