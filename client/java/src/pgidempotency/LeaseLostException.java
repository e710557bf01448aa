package pgidempotency;

/** Somebody else has taken the key over, or settled it. */
public final class LeaseLostException extends IdempotencyException {
    private static final long serialVersionUID = 1L;

    LeaseLostException(String message, String sqlState, Throwable cause) {
        super(message, sqlState, cause);
    }
}
