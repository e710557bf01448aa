package pgidempotency;

/** The work ended or aborted the transaction that holds its key, or left one of its own open. */
public final class TransactionEndedException extends IdempotencyException {
    private static final long serialVersionUID = 1L;

    TransactionEndedException(String message, String sqlState, Throwable cause) {
        super(message, sqlState, cause);
    }
}
