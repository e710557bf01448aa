package pgidempotency;

/** pg_idempotency is not installed in the database. */
public final class NotInstalledException extends IdempotencyException {
    private static final long serialVersionUID = 1L;

    NotInstalledException(String message, String sqlState, Throwable cause) {
        super(message, sqlState, cause);
    }
}
