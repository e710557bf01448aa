package pgidempotency;

import java.sql.Connection;
import java.sql.SQLException;
import javax.sql.DataSource;

/** A transaction that the pool hands out on this thread. They form a stack, the innermost on top. */
final class Context implements AutoCloseable {
    /** What a transaction is to those that the thread has open already. */
    enum Kind {
        /** It is the first, or a savepoint in the last. */
        WORK,
        /** It is an attempt's own, and the others are suspended. */
        APART,
        /** The same, for {@link Idempotency#outside}. */
        OUTSIDE
    }

    /** Not inherited: a thread that the work starts may belong to an executor, and outlive the work. */
    private static final ThreadLocal<Context> INNERMOST = new ThreadLocal<>();

    private final Context outer = INNERMOST.get();
    private final Database database;
    private final DataSource pool;
    private final Guard guard;
    private final boolean outside;
    private final Runnable restoreSpring;

    Context(Database database, Guard guard, Kind kind) throws SQLException {
        this.database = database;
        this.guard = guard;
        pool = database.pool();
        outside = kind == Kind.OUTSIDE;
        restoreSpring = Database.HAS_SPRING ? Spring.bind(pool, guard, kind) : () -> { };
        INNERMOST.set(this);
    }

    static Context innermost() {
        return INNERMOST.get();
    }

    /** The innermost on this pool, or null. */
    static Context on(DataSource pool) {
        Context context = INNERMOST.get();
        while (context != null && context.pool != pool) {
            context = context.outer;
        }
        return context;
    }

    /** Whether one of this thread's transactions is on that connection. */
    static boolean uses(Connection connection) throws SQLException {
        Context context = INNERMOST.get();
        while (context != null && !context.guard.session().isOn(connection)) {
            context = context.outer;
        }
        return context != null;
    }

    Database database() {
        return database;
    }

    Guard guard() {
        return guard;
    }

    boolean isOutside() {
        return outside;
    }

    @Override
    public void close() {
        if (outer == null) {
            INNERMOST.remove();
        } else {
            INNERMOST.set(outer);
        }
        restoreSpring.run();
    }
}
