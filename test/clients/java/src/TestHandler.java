import static java.nio.charset.StandardCharsets.UTF_8;
import static pgidempotency.Idempotency.currentIdempotency;
import static pgidempotency.Idempotency.outside;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import jakarta.servlet.ServletException;
import jakarta.servlet.http.HttpServlet;
import jakarta.servlet.http.HttpServletRequest;
import jakarta.servlet.http.HttpServletResponse;
import java.io.IOException;
import java.io.OutputStream;
import java.security.MessageDigest;
import java.security.NoSuchAlgorithmException;
import java.sql.Connection;
import java.sql.PreparedStatement;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.util.HexFormat;
import java.util.zip.GZIPOutputStream;
import javax.sql.DataSource;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.jdbc.datasource.DataSourceTransactionManager;
import org.springframework.transaction.support.TransactionTemplate;
import pgidempotency.Idempotency;
import pgidempotency.Mode;

/** The test application's one handler, which obeys the header Test-Plan. */
@SuppressWarnings("serial")
final class TestHandler extends HttpServlet {
    private static final ObjectMapper JSON = new ObjectMapper();
    private static final String PAY = "INSERT INTO payments (tag, derived_key) VALUES (?, ?::uuid) RETURNING id";
    private static final String PAUSE = "SELECT 0 FROM pause(?)";

    private final DataSource pool;
    private final DataSource own;
    private final boolean spring;

    TestHandler(DataSource pool, DataSource own, boolean spring) {
        this.pool = pool;
        this.own = own;
        this.spring = spring;
    }

    @Override
    protected void service(HttpServletRequest request, HttpServletResponse response)
            throws IOException, ServletException {
        try {
            byte[] body = bodyOf(request);
            JsonNode plan = JSON.readTree(request.getHeader("Test-Plan"));
            Steps steps = new Steps(plan.get("tag").asText());
            for (JsonNode step : plan.get("steps")) {
                steps.take(step.asText());
            }
            String digest = body == null ? null
                    : HexFormat.of().formatHex(MessageDigest.getInstance("SHA-256").digest(body));
            Idempotency given = (Idempotency) request.getAttribute(Idempotency.ATTRIBUTE);
            byte[] answer = plan.get("hex").isNull()
                    ? JSON.writeValueAsBytes(JSON.createObjectNode().put("id", steps.id).put("sha256", digest)
                            .put("key", given == null ? null : given.key()))
                    : HexFormat.of().parseHex(plan.get("hex").asText());
            answer(request, response, plan, answer, steps);
        } catch (SQLException | NoSuchAlgorithmException error) {
            throw new ServletException(error);
        }
    }

    private static byte[] bodyOf(HttpServletRequest request) throws IOException {
        if (request.getRequestURI().startsWith("/json/")) {
            String text = JSON.readTree(request.getInputStream()).path("text").textValue();
            return text == null ? null : text.getBytes(UTF_8);
        }
        return request.getRequestURI().equals("/parsed") ? null : request.getInputStream().readAllBytes();
    }

    private static void answer(HttpServletRequest request, HttpServletResponse response, JsonNode plan, byte[] piece,
            Steps steps) throws IOException, SQLException {
        response.setStatus(plan.get("status").asInt());
        response.setContentType("application/json");
        plan.get("headers").forEach(header -> response.addHeader(header.get(0).asText(), header.get(1).asText()));
        String manner = plan.get("answer").asText();
        int repeat = plan.get("repeat").asInt();
        OutputStream out = response.getOutputStream();

        if (manner.equals("flood")) {
            byte[] flood = "x".repeat(65_536).getBytes(UTF_8);
            for (int i = 0; i < repeat; i++) {
                out.write(flood);
            }
            return;
        }
        if (manner.equals("gzip") && String.valueOf(request.getHeader("Accept-Encoding")).contains("gzip")) {
            response.setHeader("Content-Encoding", "gzip");
            out = new GZIPOutputStream(out);
        }
        int written = 0;
        if (manner.equals("stream")) {
            out.write(piece[written++]);
            response.flushBuffer();
            steps.take("hang");
        }
        for (int i = 0; i < (plan.get("hex").isNull() ? 1 : repeat); i++, written = 0) {
            out.write(piece, written, piece.length - written);
        }
        out.close();
        if (manner.equals("twice")) {
            response.setStatus(HttpServletResponse.SC_INTERNAL_SERVER_ERROR);
            out.write(piece);
        }
    }

    private static Long query(Connection connection, String sql, Object... values) throws SQLException {
        try (PreparedStatement statement = connection.prepareStatement(sql)) {
            for (int i = 0; i < values.length; i++) {
                statement.setObject(i + 1, values[i]);
            }
            ResultSet rows = statement.execute() ? statement.getResultSet() : null;
            return rows != null && rows.next() ? rows.getLong(1) : null;
        }
    }

    private static Long query(DataSource source, String sql, Object... values) throws SQLException {
        try (Connection connection = source.getConnection()) {
            return query(connection, sql, values);
        }
    }

    /** A class of its own, since Spring may be absent. */
    private static final class WithSpring {
        static Long pay(DataSource pool, Object... values) {
            return new TransactionTemplate(new DataSourceTransactionManager(pool))
                    .execute(status -> new JdbcTemplate(pool).queryForObject(PAY, Long.class, values));
        }
    }

    private final class Steps {
        private final String tag;
        private Connection begun;
        private Long id;

        Steps(String tag) {
            this.tag = tag;
        }

        void take(String step) throws SQLException {
            switch (step) {
                case "pay" -> id = onGiven(PAY, tag, derivedKey());
                case "try_pay" -> ignoringErrors(PAY, tag, derivedKey());
                case "pool_pay" -> id = payThroughPool(tag, derivedKey());
                case "outside" -> outside(() -> payThroughPool(tag + "/outside", null));
                case "note" -> query(own, PAY, tag + "/note", null);
                case "wait" -> onGiven(PAUSE, tag);
                case "hang" -> query(own, PAUSE, tag);
                case "bad_sql" -> ignoringErrors("SELECT 1 / 0");
                case "rollback" -> ignoringErrors("ROLLBACK");
                case "begin" -> begun = currentIdempotency().begin();
                case "keep" -> currentIdempotency().keep();
                case "release" -> currentIdempotency().release();
                case "withhold" -> currentIdempotency().withhold();
                default -> throw new IllegalStateException("as planned");
            }
        }

        private boolean isIn(Mode mode) {
            return currentIdempotency() != null && currentIdempotency().mode() == mode;
        }

        private String derivedKey() {
            return isIn(Mode.EXTERNAL) ? currentIdempotency().derivedKey().toString() : null;
        }

        private Long onGiven(String sql, Object... values) throws SQLException {
            Connection given = isIn(Mode.TRANSACTION) ? currentIdempotency().tx() : begun;
            return given == null ? query(own, sql, values) : query(given, sql, values);
        }

        private void ignoringErrors(String sql, Object... values) {
            try {
                onGiven(sql, values);
            } catch (SQLException ignored) {
                return;
            }
        }

        private Long payThroughPool(String name, String derivedKey) throws SQLException {
            if (spring) {
                return WithSpring.pay(pool, name, derivedKey);
            }
            try (Connection connection = pool.getConnection()) {
                connection.setAutoCommit(false);
                Long paid = query(connection, PAY, name, derivedKey);
                connection.commit();
                return paid;
            }
        }
    }
}
