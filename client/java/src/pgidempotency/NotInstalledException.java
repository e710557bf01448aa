package pgidempotency;

/** The database lacks the call: pg_idempotency is not installed, or needs an update. */
public final class NotInstalledException extends IdempotencyException {
    private static final long serialVersionUID = 1L;

    NotInstalledException(String message, String sqlState, Throwable cause) {
        super(message, sqlState, cause);
    }
}
