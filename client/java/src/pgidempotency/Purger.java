package pgidempotency;

import static java.lang.System.Logger.Level.DEBUG;
import static java.lang.System.Logger.Level.WARNING;

import java.sql.SQLException;
import java.time.Duration;
import java.util.Collections;
import java.util.Map;
import java.util.WeakHashMap;
import java.util.concurrent.atomic.AtomicBoolean;
import javax.sql.DataSource;

/** Deletes expired records, for servers where no worker does. */
final class Purger {
    private static final int BATCH_SIZE = 1000;
    private static final Duration DELAY = Duration.ofSeconds(1);
    private static final Duration INTERVAL = Duration.ofMinutes(1);

    /** For each pool, whether a purge is running, or has run within the interval. */
    private static final Map<DataSource, AtomicBoolean> RECENT = Collections.synchronizedMap(new WeakHashMap<>());

    private Purger() {
    }

    /** Each batch is a transaction of its own, and gives its connection back. */
    static long purge(Connector connector) throws SQLException {
        long total = 0;
        long deleted;
        do {
            deleted = Autocommit.send(connector, Sql.select("idempotency.purge(?)", BATCH_SIZE), row -> row.getLong(1));
            total += deleted;
        } while (deleted == BATCH_SIZE);
        return total;
    }

    /** Is told of each call, so purges stop when the calls do. */
    static void noteCall(DataSource pool) {
        if (Database.HAS_SPRING && Spring.isOneConnection(pool)) {
            return;
        }
        AtomicBoolean recent = RECENT.computeIfAbsent(pool, key -> new AtomicBoolean());
        if (recent.compareAndSet(false, true)) {
            Background.after(DELAY, () -> {
                try {
                    purgeIfNeeded(() -> Database.borrow(pool, Reserve.TIMEOUT));
                } finally {
                    Background.after(INTERVAL, () -> recent.set(false));
                }
            });
        }
    }

    private static void purgeIfNeeded(Connector connector) {
        try {
            if (Autocommit.send(connector, Sql.select("idempotency.needs_purging()"), row -> row.getBoolean(1))) {
                purge(connector);
            }
        } catch (ConnectionFailedException error) {
            Errors.LOG.log(DEBUG, "no connection for the purge: the pool may be closed", error);
        } catch (SQLException error) {
            Errors.LOG.log(WARNING, "expired keys could not be purged", error);
        }
    }
}
