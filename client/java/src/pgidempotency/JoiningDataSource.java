package pgidempotency;

import static java.util.Objects.requireNonNull;

import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Proxy;
import java.sql.Connection;
import java.sql.SQLException;
import java.sql.Statement;
import javax.sql.DataSource;

/**
 * Wraps a pool, so that whatever asks it for a connection on the work's thread gets the key's
 * transaction. Give it to plain JDBC code, to JPA and to any other library in place of the pool.
 */
public final class JoiningDataSource extends ForwardingDataSource implements AutoCloseable {
    /** Wraps the pool. Where no work is running, connections come from that as usual. */
    public JoiningDataSource(DataSource pool) {
        super(Database.poolOf(requireNonNull(pool, "pool")));
    }

    @Override
    public Connection getConnection() throws SQLException {
        Context context = Context.on(pool());
        return context == null ? watched(pool().getConnection()) : context.guard().lend();
    }

    /** Closes the pool, if it can be closed. */
    @Override
    public void close() throws SQLException {
        try {
            if (pool() instanceof AutoCloseable closeable) {
                closeable.close();
            }
        } catch (Exception error) {
            throw new SQLException("could not close the pool", error);
        }
    }

    /** A connection that was taken before the work began would commit without the key, so the work cannot use it. */
    private Connection watched(Connection connection) {
        Class<?>[] types = {Connection.class};
        return (Connection) Proxy.newProxyInstance(getClass().getClassLoader(), types, (proxy, method, arguments) -> {
            if (method.getName().equals("equals")) {
                return proxy == arguments[0];
            }
            Context context = Statement.class.isAssignableFrom(method.getReturnType()) ? Context.on(pool()) : null;
            if (context != null && !Context.uses(connection)) {
                throw Errors.wrongState("this connection was taken before the key's transaction began, and is not part"
                        + " of it: take another from the DataSource. With JPA, set spring.jpa.open-in-view=false");
            }
            try {
                return method.invoke(connection, arguments);
            } catch (InvocationTargetException wrapper) {
                throw wrapper.getCause();
            }
        });
    }
}
