package pgidempotency;

/** The isolation level of a transaction that a call begins. */
public enum Isolation {
    READ_COMMITTED, REPEATABLE_READ, SERIALIZABLE;

    String statement() {
        return "SET TRANSACTION ISOLATION LEVEL " + name().replace('_', ' ');
    }
}
