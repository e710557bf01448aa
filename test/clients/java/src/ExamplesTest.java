import static java.net.http.HttpRequest.BodyPublishers.ofString;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static pgidempotency.Idempotency.outside;

import jakarta.servlet.Filter;
import jakarta.servlet.http.HttpServlet;
import jakarta.servlet.http.HttpServletRequest;
import jakarta.servlet.http.HttpServletRequestWrapper;
import jakarta.servlet.http.HttpServletResponse;
import java.io.IOException;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.sql.Connection;
import java.sql.PreparedStatement;
import java.sql.SQLException;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.UUID;
import javax.sql.DataSource;
import org.apache.catalina.Context;
import org.apache.catalina.startup.Tomcat;
import org.junit.jupiter.api.Test;
import org.postgresql.ds.PGSimpleDataSource;
import org.springframework.jdbc.core.JdbcTemplate;
import pgidempotency.Answer;
import pgidempotency.IdempotencyClient;
import pgidempotency.IdempotencyFilter;
import pgidempotency.JoiningDataSource;
import pgidempotency.Mode;
import pgidempotency.ReconcileOptions;
import pgidempotency.Request;
import pgidempotency.Response;

/** The examples in the manual. */
final class ExamplesTest extends Fixture {
    private final DataSource dataSource = pool;
    private final String customer = "shop";
    private final String json = "{\"key\": \"" + key + "\", \"shares\": 4}";
    private final JdbcTemplate jdbc = new JdbcTemplate(dataSource);
    private final Gateway gateway = new Gateway();

    @Test
    @SuppressWarnings("serial")
    void protectedRoute() throws Exception {
        query(OBSERVER, "CREATE ROLE shop_app LOGIN PASSWORD 'test'; GRANT INSERT ON payments TO shop_app");
        DataSource ownersDataSource = server();
        PGSimpleDataSource pool = server();
        pool.setUser("shop_app");
        pool.setPassword("test");

        IdempotencyClient.of(ownersDataSource).install();

        query(OBSERVER, "SELECT idempotency.grant_access('shop_app', 'application')");
        Tomcat tomcat = TestApplication.tomcat();
        Context context = tomcat.addContext("", null);
        TestApplication.addFilter(context, "/*", (request, response, chain) -> chain.doFilter(
                new HttpServletRequestWrapper((HttpServletRequest) request) {
                    @Override
                    public String getRemoteUser() {
                        return customer;
                    }
                }, response));
        context.addServletContainerInitializer((classes, servletContext) -> {
            DataSource dataSource = new JoiningDataSource(pool);

            Filter filter = IdempotencyFilter.builder(dataSource, Mode.TRANSACTION, HttpServletRequest::getRemoteUser)
                    .operation("pay").build();
            servletContext.addFilter("idempotency", filter).addMappingForUrlPatterns(null, true, "/payments");

            servletContext.addServlet("payments", new HttpServlet() {
                @Override
                protected void doPost(HttpServletRequest request, HttpServletResponse response) throws IOException {
                    try (Connection connection = dataSource.getConnection()) {
                        pay(connection);
                    } catch (SQLException error) {
                        throw new IOException(error);
                    }
                    response.setStatus(201);
                }
            }).addMapping("/payments");
        }, null);
        tomcat.start();

        URI uri = URI.create("http://127.0.0.1:" + tomcat.getConnector().getLocalPort() + "/payments");
        for (boolean replayed : List.of(false, true)) {
            HttpResponse<Void> response = HttpClient.newHttpClient().send(
                    HttpRequest.newBuilder(uri).header("Idempotency-Key", key).POST(ofString(json)).build(),
                    HttpResponse.BodyHandlers.discarding());
            assertEquals(201, response.statusCode());
            assertEquals(replayed, response.headers().firstValue("Idempotent-Replayed").isPresent());
        }
        tomcat.stop();
        tomcat.destroy();
        assertCommitted("completed", "paid");
    }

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
    void messages() throws SQLException {
        Request event = Request.builder("billing", key).payload(json).ignore("/delivery/attempt").build();
        boolean ran = client.firstTime(event, tx -> jdbc.update("INSERT INTO payments VALUES (?, 'paid')", key));

        assertTrue(ran);
        assertCommitted("completed", "paid");
    }

    @Test
    void audit() throws SQLException {
        assertThrows(IOException.class, () -> client.once(request(), tx -> {
            outside(() -> jdbc.update("INSERT INTO payments VALUES (?, 'tried')", key));
            throw new IOException();
        }));
        assertCommitted(null, "tried");
    }

    @Test
    void onceExternal() throws SQLException {
        Request request = Request.builder(customer, key).operation("charge").payload(json).build();

        Answer answer = client.onceExternal(request, attempt -> {
            String charge = gateway.charge(json, attempt.derivedKey());
            attempt.begin();
            jdbc.update("INSERT INTO payments VALUES (?, 'paid')", key);
            return Response.json(201, charge);
        });

        assertEquals(stored("to_json(idempotency.derive_key(scope, key))"), answer.text());
        assertCommitted("completed", "paid");
    }

    @Test
    void reconcile() throws Exception {
        Request request = builder().operation("charge").lease(Duration.ofMillis(1)).build();
        assertThrows(IOException.class, () -> client.onceExternal(request, attempt -> {
            gateway.charge(json, attempt.derivedKey());
            throw new IOException();
        }));
        await(() -> client.inspect(customer, key).orElseThrow().inDoubt());

        client.reconcile(ReconcileOptions.operation("charge"), doubtful -> {
            String charge = gateway.find(doubtful.attempt().derivedKey());
            if (charge == null) {
                doubtful.attempt().release();
                return null;
            }
            doubtful.attempt().begin();
            jdbc.update("INSERT INTO payments VALUES (?, 'paid')", doubtful.key());
            return Response.json(201, charge);
        });

        assertEquals(201, client.onceExternal(request, Fixture::mustNotRun).status());
        assertCommitted("completed", "paid");
    }

    private static final class Gateway {
        private final Map<UUID, String> charges = new HashMap<>();

        String charge(String payment, UUID downstreamKey) {
            return charges.computeIfAbsent(downstreamKey, id -> "\"" + id + "\"");
        }

        String find(UUID downstreamKey) {
            return charges.get(downstreamKey);
        }
    }
}
