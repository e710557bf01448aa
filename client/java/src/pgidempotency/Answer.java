package pgidempotency;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.Objects.requireNonNullElse;

import java.sql.ResultSet;
import java.sql.SQLException;
import java.time.Duration;

/**
 * The answer to a request. Only {@code ACQUIRED} and {@code REPLAY} carry a response.
 *
 * @param outcome what became of the request
 * @param status the response's, or 200 if it has none; without a response, 409, 410 or 422
 * @param body the response's, or empty
 * @param result the response's JSON text, or null; a replay has it as {@code jsonb} spells it
 * @param failed whether the response is a final error
 * @param retryAfter for {@code IN_PROGRESS}, what is left of the other call's lease; else null
 */
public record Answer(Outcome outcome, int status, byte[] body, String result, boolean failed, Duration retryAfter) {
    /** What {@link #read} needs of a {@code claim_result}. */
    static final String COLUMNS =
            "outcome, state, status, body, result, pg_catalog.date_part('epoch', retry_after) * 1000 AS retry_ms";

    private static final byte[] EMPTY = {};

    /** The body, read as UTF-8. */
    public String text() {
        return new String(body, UTF_8);
    }

    static Answer acquired(Response response) {
        return new Answer(Outcome.ACQUIRED, response.status(), requireNonNullElse(response.body(), EMPTY),
                response.result(), response.failed(), null);
    }

    static Answer read(ResultSet row) throws SQLException {
        Outcome outcome = Outcome.named(row.getString("outcome"));
        if (outcome == Outcome.ACQUIRED || outcome == Outcome.REPLAY) {
            return new Answer(outcome, requireNonNullElse(row.getObject("status", Integer.class), outcome.status()),
                    requireNonNullElse(row.getBytes("body"), EMPTY), row.getString("result"),
                    "failed".equals(row.getString("state")), null);
        }
        Duration retryAfter = Duration.ofMillis((long) Math.ceil(row.getDouble("retry_ms")));
        return new Answer(outcome, outcome.status(), EMPTY, null, false,
                outcome == Outcome.IN_PROGRESS ? retryAfter : null);
    }
}
