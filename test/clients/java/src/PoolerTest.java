import static org.junit.jupiter.api.Assertions.assertEquals;

import com.zaxxer.hikari.HikariDataSource;
import java.sql.Connection;
import java.sql.SQLException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.Future;
import org.junit.jupiter.api.Test;
import org.postgresql.ds.PGSimpleDataSource;
import pgidempotency.IdempotencyClient;
import pgidempotency.Request;
import pgidempotency.Response;

/** PgBouncer in transaction mode, with the driver's defaults. */
final class PoolerTest extends Fixture {
    private static final int THREADS = 4;
    private static final int KEYS = 40;

    @Test
    void doesEachPieceOfWorkOnce() throws Exception {
        PGSimpleDataSource pooler = server();
        pooler.setPortNumbers(new int[] {Integer.parseInt(System.getenv("POOLER_PORT"))});

        try (HikariDataSource pooled = pool(pooler, THREADS)) {
            List<Future<Object>> threads = new ArrayList<>();
            for (int i = 0; i < THREADS; i++) {
                threads.add(inBackground(() -> sendEveryKey(IdempotencyClient.of(pooled))));
            }
            for (Future<Object> thread : threads) {
                thread.get();
            }
        }
        assertEquals(KEYS + " " + KEYS, query(OBSERVER,
                "SELECT count(*) || ' ' || count(DISTINCT key) FROM payments WHERE key ^@ ?", key));
    }

    private Object sendEveryKey(IdempotencyClient pooled) throws SQLException {
        for (int i = 0; i < KEYS; i++) {
            String name = key + "/" + i;
            Request request = Request.builder("shop", name).payload("{\"key\": \"" + name + "\", \"shares\": 1}")
                    .maxWait(Duration.ofMinutes(2)).build();
            switch (i % 4) {
                case 0 -> pooled.once(request, tx -> insert(tx, name));
                case 1 -> pooled.firstTime(request, tx -> insert(tx, name));
                case 2 -> pooled.onceExternal(request, attempt -> insert(OBSERVER, name));
                default -> pooled.run(request, "pay");
            }
        }
        return null;
    }

    /** Its text differs each time, so that the driver gives it no name. */
    private static Response insert(Connection connection, String name) throws SQLException {
        query(connection, "INSERT INTO payments VALUES ('" + name + "')");
        return null;
    }
}
