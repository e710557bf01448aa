package pgidempotency;

/** {@code firstTime} found the key with another payload or operation. */
public final class MismatchException extends IdempotencyException {
    private static final long serialVersionUID = 1L;

    MismatchException(String message, String sqlState, Throwable cause) {
        super(message, sqlState, cause);
    }
}
