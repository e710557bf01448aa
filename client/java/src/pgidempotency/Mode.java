package pgidempotency;

/** Where a handler's effects are. */
public enum Mode {
    /** All are in this database, and commit with the key. */
    TRANSACTION,
    /** Some are elsewhere, so the key is claimed first, under a lease. */
    EXTERNAL
}
