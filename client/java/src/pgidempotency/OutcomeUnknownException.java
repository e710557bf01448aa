package pgidempotency;

/** The call may have taken effect. Repeat it with the same key, and do not report a failure. */
public final class OutcomeUnknownException extends IdempotencyException {
    private static final long serialVersionUID = 1L;

    OutcomeUnknownException(String message, String sqlState, Throwable cause) {
        super(message, sqlState, cause);
    }
}
