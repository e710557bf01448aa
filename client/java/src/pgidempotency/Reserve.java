package pgidempotency;

import com.zaxxer.hikari.HikariDataSource;
import java.sql.Connection;
import java.sql.SQLException;
import java.time.Duration;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import javax.sql.DataSource;

/**
 * Connections for what must not wait in the pool's queue: renewals, and statements outside the
 * transaction of a thread that holds a connection already.
 *
 * <p>JDBC cannot open a connection past a pool. So they come from the application's own reserve, or
 * from a small copy of its HikariCP pool. Failing both, they come from the pool, with a bounded wait.
 */
final class Reserve {
    static final Duration TIMEOUT = Duration.ofSeconds(5);
    static final String LOCK_TIMEOUT = "2s";

    private static final boolean HAS_HIKARI = Database.hasClass("com.zaxxer.hikari.HikariDataSource");
    private static final int OUTSIDE_CONNECTIONS = 2;
    private static final int RENEWAL_CONNECTIONS = 2;

    private Reserve() {
    }

    static Session forOutside(Database database) throws SQLException {
        DataSource reserve = find(database, "outside", OUTSIDE_CONNECTIONS);
        try {
            return Database.borrow(reserve == null ? database.pool() : reserve, TIMEOUT).withLockTimeout(LOCK_TIMEOUT);
        } catch (ConnectionFailedException error) {
            throw reserve != null ? error : new ConnectionFailedException("this thread holds a connection, and the"
                    + " pool gave it no second one: give the client a reserve with withReserve()", "08001", error);
        }
    }

    /** Null if there is no reserve. */
    static DataSource forRenewals(Database database) {
        return find(database, "renewals", RENEWAL_CONNECTIONS);
    }

    private static DataSource find(Database database, String purpose, int size) {
        return database.reserve() != null || !HAS_HIKARI ? database.reserve()
                : Hikari.copyOf(database.pool(), purpose, size);
    }

    /** A class of its own, which is loaded only if HikariCP is there. */
    private record Hikari(HikariDataSource original, String purpose) {
        private static final Map<Hikari, HikariDataSource> COPIES = new ConcurrentHashMap<>();
        private static final Duration WATCH_INTERVAL = Duration.ofSeconds(1);
        private static final Duration IDLE_TIMEOUT = Duration.ofMinutes(1);

        static DataSource copyOf(DataSource pool, String purpose, int size) {
            HikariDataSource original = Database.unwrap(pool, HikariDataSource.class);
            // Put off until a connection is wanted, so that short work opens none.
            return original == null ? null : new ForwardingDataSource(original) {
                @Override
                public Connection getConnection() throws SQLException {
                    return COPIES.computeIfAbsent(new Hikari(original, purpose), key -> key.copy(size)).getConnection();
                }
            };
        }

        private HikariDataSource copy(int size) {
            // Credentials may rotate, or come from a subclass.
            HikariDataSource copy = new HikariDataSource() {
                @Override
                public String getUsername() {
                    return original.getUsername();
                }

                @Override
                public String getPassword() {
                    return original.getPassword();
                }
            };
            original.copyStateTo(copy);
            copy.setPoolName(original.getPoolName() + "-idempotency-" + purpose);
            copy.setMaximumPoolSize(size);
            copy.setMinimumIdle(0);
            copy.setIdleTimeout(IDLE_TIMEOUT.toMillis());
            copy.setConnectionTimeout(TIMEOUT.toMillis());
            copy.setInitializationFailTimeout(-1);
            watch();
            return copy;
        }

        /** A pool tells nobody that it has been closed. */
        private void watch() {
            Background.after(WATCH_INTERVAL, () -> {
                if (original.isClosed()) {
                    COPIES.computeIfPresent(this, (key, copy) -> {
                        copy.close();
                        return null;
                    });
                } else {
                    watch();
                }
            });
        }
    }
}
