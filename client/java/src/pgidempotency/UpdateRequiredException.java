package pgidempotency;

/** The database has an older release of pg_idempotency, which lacks the call. */
public final class UpdateRequiredException extends IdempotencyException {
    private static final long serialVersionUID = 1L;

    UpdateRequiredException(String message, String sqlState, Throwable cause) {
        super(message, sqlState, cause);
    }
}
