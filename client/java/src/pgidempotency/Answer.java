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
 * @param body the response's, or empty if it has none; without a response, an RFC 9457 problem
 * @param result the response's JSON text as {@code jsonb} spells it, or null
 * @param failed whether the response is a final error
 * @param retryAfter for {@code IN_PROGRESS}, what is left of the other call's lease; else null
 */
public record Answer(Outcome outcome, int status, byte[] body, String result, boolean failed, Duration retryAfter) {
    /** What {@link #read} needs of a {@code claim_result}. */
    static final String COLUMNS = "outcome, state, status, body, result, " + Sql.seconds("retry_after") + " AS retry";

    /** The status of a response that has none. */
    static final int OK = 200;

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
        return switch (outcome) {
            case ACQUIRED, REPLAY -> new Answer(outcome, requireNonNullElse(row.getObject("status", Integer.class), OK),
                    requireNonNullElse(row.getBytes("body"), EMPTY), row.getString("result"),
                    "failed".equals(row.getString("state")), null);
            case IN_PROGRESS -> Problem.IN_PROGRESS.answer(outcome, Sql.duration(row, "retry"));
            case IN_DOUBT -> Problem.IN_DOUBT.answer(outcome, null);
            case MISMATCH -> Problem.MISMATCH.answer(outcome, null);
            case ERASED -> Problem.ERASED.answer(outcome, null);
        };
    }
}
