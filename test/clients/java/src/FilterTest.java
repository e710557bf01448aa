import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static pgidempotency.Idempotency.currentIdempotency;
import static pgidempotency.Idempotency.outside;

import jakarta.servlet.Filter;
import jakarta.servlet.MultipartConfigElement;
import jakarta.servlet.ServletException;
import jakarta.servlet.http.HttpServlet;
import jakarta.servlet.http.HttpServletRequest;
import jakarta.servlet.http.HttpServletResponse;
import java.io.IOException;
import java.net.Socket;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.sql.Connection;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.LinkedBlockingQueue;
import org.apache.catalina.Context;
import org.apache.catalina.LifecycleException;
import org.apache.catalina.Wrapper;
import org.apache.catalina.startup.Tomcat;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.EnumSource;
import org.junit.jupiter.params.provider.ValueSource;
import org.springframework.dao.DataAccessException;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.jdbc.datasource.DataSourceTransactionManager;
import org.springframework.transaction.support.TransactionTemplate;
import pgidempotency.IdempotencyFilter;
import pgidempotency.Mode;

/** What is particular to servlets. The HTTP suite holds the filter to the rest. */
final class FilterTest extends Fixture {
    private static final HttpClient HTTP = HttpClient.newBuilder().version(HttpClient.Version.HTTP_1_1).build();
    private static final String FORM = "application/x-www-form-urlencoded";

    private final JdbcTemplate jdbc = new JdbcTemplate(pool);
    private final IdempotencyFilter.Builder builder =
            IdempotencyFilter.builder(client, Mode.TRANSACTION, request -> "shop");
    private Tomcat tomcat;

    private interface Handler {
        void handle(HttpServletRequest request, HttpServletResponse response) throws Exception;
    }

    @AfterEach
    void stop() throws LifecycleException {
        if (tomcat != null) {
            tomcat.stop();
            tomcat.destroy();
        }
    }

    @ParameterizedTest
    @ValueSource(booleans = {false, true})
    void givesAFormsFieldsWhetherOrNotAnEarlierFilterHasReadThem(boolean read) throws Exception {
        serve((request, response) -> {
            response.setContentType("text/plain;charset=UTF-8");
            response.getWriter().print(List.of(request.getParameterValues("a")) + request.getParameter("b"));
        }, (request, response, chain) -> {
            request.setCharacterEncoding("UTF-8");
            if (read) {
                request.getParameter("_csrf");
            }
            chain.doFilter(request, response);
        }, builder.build());

        assertEquals("[0, 1, 2]\u00e9 ", post(FORM, "a=1&b=%C3%A9+&a=2").body());
        assertEquals("t", stored("fingerprint = idempotency.fingerprint_request('a=1&a=2&b=%C3%A9%20', '" + FORM
                + "', '/pay?a=0')"));
        assertEquals("[0, 1, 2]\u00e9 ", post(FORM, "a=1&b=%C3%A9+&a=2").body());
    }

    @ParameterizedTest
    @ValueSource(strings = {"Content-Length: 6\r\n\r\na=12", "Transfer-Encoding: chunked\r\n\r\n4\r\na=12\r\n"})
    void takesNoKeyForAFormThatWasCutShortInAnEarlierFilter(String rest) throws Exception {
        BlockingQueue<String> events = new LinkedBlockingQueue<>();
        serve((request, response) -> events.add("handled"), (request, response, chain) -> {
            request.getParameter("_method");
            try {
                chain.doFilter(request, response);
            } finally {
                events.add("over");
            }
        }, builder.build());

        try (Socket caller = new Socket("127.0.0.1", tomcat.getConnector().getLocalPort())) {
            caller.getOutputStream().write(("POST /pay HTTP/1.1\r\nHost: a\r\nIdempotency-Key: " + key
                    + "\r\nContent-Type: " + FORM + "\r\n" + rest).getBytes(UTF_8));
            caller.shutdownOutput();
            assertEquals("over", events.take());
        }
        assertCommitted(null, null);
    }

    @Test
    void givesAnUploadsPartsAndFingerprintsItAsSent() throws Exception {
        serve((request, response) -> request.getPart("file").getInputStream().transferTo(response.getOutputStream()),
                builder.build());
        String type = "multipart/form-data; boundary=b";
        String upload = "--b\r\nContent-Disposition: form-data; name=\"file\"; filename=\"a.txt\"\r\n"
                + "Content-Type: text/plain\r\n\r\nhello\r\n--b--\r\n";

        assertEquals("hello", post(type, upload).body());
        assertEquals("t", stored("fingerprint = idempotency.fingerprint_request('" + upload + "', '" + type
                + "', '/pay?a=0')"));
    }

    @Test
    void refusesABodyThatAnEarlierFilterHasRead() throws Exception {
        serve((request, response) -> insert(), (request, response, chain) -> {
            request.getInputStream().readAllBytes();
            chain.doFilter(request, response);
        }, builder.build());
        assertTrue(post("application/json", "{}").body().contains("has been read already"));
        assertCommitted(null, null);
    }

    @Test
    void holdsBackErrorsAndRedirects() throws Exception {
        serve((request, response) -> {
            insert();
            String wanted = request.getReader().readLine();
            if (wanted.equals("redirect")) {
                response.sendRedirect("/paid");
                assertCommitted(null, null);
            } else {
                response.sendError(Integer.parseInt(wanted), "the reason");
            }
        }, builder.build());

        assertTrue(post("text/plain", "503").body().contains("the reason"));
        assertCommitted(null, null);

        HttpResponse<String> first = post("text/plain", "402");
        assertEquals(402, first.statusCode());
        assertEquals(first.body(), post("text/plain", "402").body());
        assertCommitted("failed", null);

        client.forget("shop", key);
        for (int i = 0; i < 2; i++) {
            assertEquals("/paid", post("text/plain", "redirect").headers().firstValue("location").orElseThrow());
        }
        assertCommitted("completed", "paid");
    }

    @ParameterizedTest
    @EnumSource(Mode.class)
    void leavesTheKeyFreeAfterARedirectForATrailingSlash(Mode mode) throws Exception {
        serve((request, response) -> {
            response.setStatus(308);
            response.setHeader("Location", request.getReader().readLine());
        }, IdempotencyFilter.builder(client, mode, request -> "shop").build());

        for (String location : List.of("/pay/", "https://example.com/pay/?a=0")) {
            assertEquals(308, post("text/plain", location).statusCode());
            assertCommitted(null, null);
        }
        assertEquals(308, post("text/plain", "/pay/1").statusCode());
        assertCommitted("completed", null);
    }

    @Test
    void reportsABadKey() throws Exception {
        List<String> codes = new CopyOnWriteArrayList<>();
        serve((request, response) -> insert(),
                builder.header("Absent").onBadKey((code, request) -> codes.add(code)).build());
        assertEquals(400, post("text/plain", "").statusCode());
        await(() -> !codes.isEmpty());
        assertEquals(List.of("key_missing"), codes);
    }

    @Test
    void refusesAnAsynchronousHandler() throws Exception {
        serve((request, response) -> {
            insert();
            request.startAsync();
        }, builder.build());
        assertTrue(post("text/plain", "").body().contains("own thread"));
        assertCommitted(null, null);
    }

    @Test
    void refusesToStandOnARouteTwice() throws Exception {
        serve((request, response) -> insert(), builder.build(), builder.build());
        assertTrue(post("text/plain", "").body().contains("twice"));
        assertCommitted(null, null);
    }

    @Test
    void refusesThePoolAfterATimeoutExceptInOutside() throws Exception {
        serve((request, response) -> {
            await(() -> pool.getHikariPoolMXBean().getActiveConnections() == 0);
            assertThrows(DataAccessException.class, this::insert);
            outside(() -> jdbc.update("INSERT INTO payments VALUES (?, 'audit')", key));
        }, builder.timeout(Duration.ofSeconds(2)).build());
        pool.getConnection().close();
        assertTrue(post("text/plain", "").body().contains("try_again"));
        assertCommitted(null, "audit");
    }

    /** The handler's INSERT is one of the round trips. So are the BEGIN and the COMMIT of a transaction of its own. */
    @ParameterizedTest
    @CsvSource({
        "201, plain, 3, completed, paid", "303, plain, 3, completed, paid", "201, withhold, 3, completed, paid",
        "402, keep, 3, failed, paid", "201, nest, 5, completed, paid", "402, plain, 4, failed,", "422, plain, 4,,",
        "500, plain, 3,,", "500, keep, 3,,", "201, release, 3,,"})
    void takesFewRoundTrips(int status, String manner, int trips, String state, String notes) throws Exception {
        BlockingQueue<List<String>> requests = new LinkedBlockingQueue<>();
        serve((request, response) -> {
            switch (manner) {
                case "keep" -> currentIdempotency().keep();
                case "withhold" -> currentIdempotency().withhold();
                case "release" -> currentIdempotency().release();
                default -> { }
            }
            if (manner.equals("nest")) {
                new TransactionTemplate(new DataSourceTransactionManager(pool)).execute(nested -> insert());
            } else {
                insert();
            }
            response.setStatus(status);
        }, (request, response, chain) -> {
            List<String> recorded = LossySockets.record();
            chain.doFilter(request, response);
            // The pool may test a connection that has been idle.
            requests.add(recorded.stream().dropWhile(text -> !text.contains("BEGIN")).toList());
        }, builder.build());
        pool.getConnection().close();

        assertEquals(status, post("text/plain", "").statusCode());
        List<String> sent = requests.take();
        assertEquals(trips, sent.size());
        assertTrue(sent.stream().allMatch(text -> !text.contains("idempotency.") || text.contains("pg_catalog.now()")));

        assertEquals(manner.equals("withhold") ? 410 : status, post("text/plain", "").statusCode());
        assertEquals(state == null ? trips : 2, requests.take().size());
        assertCommitted(state, notes);
    }

    @Test
    void freesAKeyWhoseClaimOutlastsTheTimeout() throws Exception {
        serve((request, response) -> insert(), IdempotencyFilter.builder(client, Mode.EXTERNAL, request -> "shop")
                .timeout(Duration.ofMillis(500)).build());
        try (Connection locker = server().getConnection()) {
            query(locker, "BEGIN; LOCK idempotency.idempotency_keys");
            assertTrue(post("text/plain", "").body().contains("try_again"));
        }
        assertCommitted(null, null);
    }

    @Test
    void checksItsOptionsWhenTheRouteIsDefined() {
        assertThrows(IllegalArgumentException.class, () -> builder.header("Idempotency Key"));
        assertThrows(IllegalArgumentException.class, () -> builder.documentationUrl("https://example.com/\"keys\""));
        assertThrows(IllegalArgumentException.class, () -> builder.timeout(Duration.ZERO));
        assertThrows(IllegalArgumentException.class, builder.takeover(true)::build);
    }

    private int insert() {
        return jdbc.update("INSERT INTO payments VALUES (?, 'paid')", key);
    }

    @SuppressWarnings("serial")
    private void serve(Handler handler, Filter... filters) throws IOException, LifecycleException {
        tomcat = TestApplication.tomcat();
        Context context = tomcat.addContext("", null);
        Wrapper servlet = Tomcat.addServlet(context, "handler", new HttpServlet() {
            @Override
            protected void doPost(HttpServletRequest request, HttpServletResponse response) throws ServletException {
                try {
                    handler.handle(request, response);
                } catch (Exception error) {
                    throw new ServletException(error);
                }
            }
        });
        servlet.setMultipartConfigElement(new MultipartConfigElement(""));
        servlet.addMapping("/pay");
        for (Filter filter : filters) {
            TestApplication.addFilter(context, "/*", filter);
        }
        tomcat.start();
    }

    private HttpResponse<String> post(String type, String body) throws IOException, InterruptedException {
        URI uri = URI.create("http://127.0.0.1:" + tomcat.getConnector().getLocalPort() + "/pay?a=0");
        return HTTP.send(HttpRequest.newBuilder(uri).header("Idempotency-Key", key).header("Content-Type", type)
                .POST(HttpRequest.BodyPublishers.ofString(body)).build(), HttpResponse.BodyHandlers.ofString());
    }
}
