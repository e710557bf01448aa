package pgidempotency;

import java.sql.Connection;
import java.sql.SQLException;
import java.util.UUID;

/** What a protected request's handler is given. It is also the request's attribute {@value #ATTRIBUTE}. */
public final class Idempotency {
    /** The name of the request's attribute. */
    public static final String ATTRIBUTE = "idempotency";

    static final ThreadLocal<Idempotency> CURRENT = new ThreadLocal<>();

    /**
     * Code for {@link #outside} that returns a value.
     *
     * @param <T> its value
     * @param <E> a checked exception of its own, which is passed on
     */
    @FunctionalInterface
    public interface Call<T, E extends Exception> {
        /** Runs the code. */
        T call() throws SQLException, E;
    }

    /**
     * Code for {@link #outside} that returns nothing.
     *
     * @param <E> a checked exception of its own, which is passed on
     */
    @FunctionalInterface
    public interface Block<E extends Exception> {
        /** Runs the code. */
        void run() throws SQLException, E;
    }

    private final String scope;
    private final String key;
    private final Connection tx;
    private final Lease lease;
    private volatile boolean kept;
    private volatile boolean released;
    private volatile boolean withheld;

    /** One of {@code tx} and {@code lease} is null. */
    Idempotency(String scope, String key, Connection tx, Lease lease) {
        this.scope = scope;
        this.key = key;
        this.tx = tx;
        this.lease = lease;
    }

    /** That of the protected request which this thread is serving, or null if there is none. */
    public static Idempotency currentIdempotency() {
        return CURRENT.get();
    }

    /**
     * Steps out of the key's transaction, as for an audit row that must survive a rollback. What the code does
     * through the pool is a transaction of its own, on a reserved connection, and commits unless the code throws.
     * Where this thread is in no key's transaction, the code just runs.
     */
    public static <T, E extends Exception> T outside(Call<T, E> code) throws SQLException, E {
        Context context = Context.innermost();
        if (context == null || context.isOutside()) {
            return code.call();
        }
        try (Transaction transaction = new Transaction(Reserve.forOutside(context.database()))) {
            transaction.begin(null, new Sql("SELECT"), row -> null);
            transaction.enter(context.database(), Context.Kind.OUTSIDE);
            T value = code.call();
            transaction.leave();
            transaction.commit();
            return value;
        }
    }

    /** The same, for code that returns nothing. */
    public static <E extends Exception> void outside(Block<E> code) throws SQLException, E {
        Idempotency.<Object, E>outside(() -> {
            code.run();
            return null;
        });
    }

    /** Whose key it is. */
    public String scope() {
        return scope;
    }

    /** The key, without any quotes that it was sent in. */
    public String key() {
        return key;
    }

    /** The route's mode. */
    public Mode mode() {
        return lease == null ? Mode.TRANSACTION : Mode.EXTERNAL;
    }

    /** In the mode {@code TRANSACTION}: the connection whose writes commit with the key. */
    public Connection tx() {
        if (tx == null) {
            throw new IllegalStateException("there is a tx only in the mode TRANSACTION: call begin()");
        }
        return tx;
    }

    /** In the mode {@code EXTERNAL}: all that {@link IdempotencyClient#onceExternal} gives its work. */
    public Attempt attempt() {
        if (lease == null) {
            throw new IllegalStateException("there is a derived key and an attempt only in the mode EXTERNAL");
        }
        return lease;
    }

    /** In the mode {@code EXTERNAL}: the key to send downstream. */
    public UUID derivedKey() {
        return attempt().derivedKey();
    }

    /** In the mode {@code EXTERNAL}: see {@link Attempt#begin}. */
    public Connection begin() throws SQLException {
        return attempt().begin();
    }

    /** If the answer is a 4xx, stores it, and keeps the handler's writes. */
    public void keep() {
        kept = true;
    }

    /** Says that nothing has happened, for certain: whatever the answer, the key is freed. */
    public void release() {
        released = true;
    }

    /** Says that the answer holds a secret. It is sent once and not stored, so a retry gets 410. */
    public void withhold() {
        withheld = true;
    }

    boolean isReleased() {
        return released || lease != null && lease.isReleased();
    }

    /** Whether the handler may have done something that a rollback cannot undo. */
    boolean isStarted() {
        return lease != null && lease.isStarted();
    }

    boolean isWithheld() {
        return withheld;
    }

    /** Whether the handler's writes belong with an answer of this status. */
    boolean keepsWrites(int status) {
        return status < Response.FIRST_ERROR || kept;
    }

    /** The argument of {@code http_finish}. */
    String override() {
        if (isReleased()) {
            return "release";
        }
        if (withheld) {
            return kept ? "keep+withhold" : "withhold";
        }
        return kept ? "keep" : null;
    }
}
