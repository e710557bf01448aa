import static org.junit.jupiter.api.Assertions.assertDoesNotThrow;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;

import java.sql.Connection;
import java.sql.PreparedStatement;
import java.sql.SQLException;
import java.util.List;
import java.util.UUID;
import javax.sql.DataSource;
import org.junit.jupiter.api.Test;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.jdbc.datasource.DataSourceTransactionManager;
import org.springframework.jdbc.datasource.SingleConnectionDataSource;
import org.springframework.jdbc.datasource.TransactionAwareDataSourceProxy;
import org.springframework.transaction.support.TransactionTemplate;
import pgidempotency.Answer;
import pgidempotency.IdempotencyClient;
import pgidempotency.Outcome;
import pgidempotency.Request;
import pgidempotency.Response;
import pgidempotency.UsageException;

/** The examples in the manual, and what the README says of Spring. */
final class ExamplesTest extends Fixture {
    private final DataSource dataSource = pool;
    private final String customer = "shop";
    private final String json = "{\"key\": \"" + key + "\", \"shares\": 4}";
    private final JdbcTemplate jdbc = new JdbcTemplate(dataSource);
    private final TransactionTemplate transactions =
            new TransactionTemplate(new DataSourceTransactionManager(dataSource));

    @Test
    void once() throws SQLException {
        IdempotencyClient client = IdempotencyClient.of(dataSource);
        Request request = Request.builder(customer, key).operation("pay").payload(json).build();

        Answer answer = client.once(request, tx -> {
            try (PreparedStatement insert = tx.prepareStatement("INSERT INTO payments VALUES (?, 'paid')")) {
                insert.setString(1, key);
                insert.execute();
            }
            return Response.of(201, "{\"paid\": true}");
        });

        assertEquals("{\"paid\": true}", answer.text());
        assertCommitted("completed", "paid");
    }

    @Test
    void onceExternal() throws SQLException {
        Gateway gateway = (payment, downstreamKey) -> downstreamKey.toString();
        Request request = request();

        Answer answer = client.onceExternal(request, attempt -> {
            String charge = gateway.charge(json, attempt.derivedKey());
            return Response.of(201, charge);
        });

        assertEquals(stored("idempotency.derive_key(scope, key)"), answer.text());
    }

    @Test
    void joinsSpringsTransaction() throws SQLException {
        transactions.execute(status -> {
            assertEquals(Outcome.ACQUIRED, payInSpring(request()).outcome());
            status.setRollbackOnly();
            return null;
        });
        assertCommitted(null, null);

        transactions.execute(status -> payInSpring(request()));
        assertCommitted("completed", "paid");
    }

    @Test
    void nestsSpringsTransactionInTheWork() throws SQLException {
        client.once(request(), tx -> {
            DataSource given = new SingleConnectionDataSource(tx, true);
            TransactionTemplate inner = new TransactionTemplate(new DataSourceTransactionManager(given));
            for (String note : List.of("kept", "undone")) {
                inner.execute(status -> {
                    if (note.equals("undone")) {
                        status.setRollbackOnly();
                    }
                    return new JdbcTemplate(given).update("INSERT INTO payments VALUES (?, ?)", key, note);
                });
            }
            return pay(tx);
        });
        assertCommitted("completed", "kept paid");
    }

    @Test
    void refusesSpringsProxyOnlyAfterAStatement() throws SQLException {
        IdempotencyClient proxied = IdempotencyClient.of(new TransactionAwareDataSourceProxy(dataSource));
        for (boolean begun : List.of(true, false)) {
            transactions.execute(status -> {
                status.setRollbackOnly();
                if (begun) {
                    jdbc.execute("SELECT 1");
                    return assertThrows(UsageException.class, () -> proxied.once(request(), this::pay));
                }
                return assertDoesNotThrow(() -> proxied.once(request(), this::pay));
            });
            assertCommitted(begun ? null : "completed", begun ? null : "paid");
        }
    }

    private Answer payInSpring(Request request) {
        return jdbc.execute((Connection connection) -> IdempotencyClient.of(connection).once(request, tx -> {
            jdbc.update("INSERT INTO payments VALUES (?, 'paid')", key);
            return Response.of(201, "{\"paid\": true}");
        }));
    }

    private interface Gateway {
        String charge(String payment, UUID downstreamKey);
    }
}
