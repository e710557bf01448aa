package pgidempotency;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.sql.ResultSet;
import java.sql.SQLException;
import java.util.List;
import java.util.Map;
import java.util.UUID;

/**
 * What the work returns, to be stored and replayed.
 *
 * @param status usually an HTTP status
 * @param body any bytes, or null
 * @param result JSON text, or null
 * @param failed whether it is stored as a final error; the work's writes are kept either way
 */
public record Response(int status, byte[] body, String result, boolean failed) {
    static final int FIRST_ERROR = 400;
    static final int FIRST_SERVER_ERROR = 500;

    private static final String HEADERS = "{\"headers\":";

    /** A success with these bytes. */
    public static Response of(int status, byte[] body) {
        return new Response(status, body, null, false);
    }

    /** A success with this text, in UTF-8. */
    public static Response of(int status, String body) {
        return of(status, body.getBytes(UTF_8));
    }

    /** What a middleware replays as {@code application/json}. From 400 on it is a final error, as it is there. */
    public static Response json(int status, String json) {
        return new Response(status, json.getBytes(UTF_8), null, status >= FIRST_ERROR)
                .withHeaders(Map.of("content-type", List.of("application/json")));
    }

    /** This response, with these as all the headers that a middleware replays. They take the place of its result. */
    public Response withHeaders(Map<String, List<String>> headers) {
        return withResult(HEADERS + Headers.toJson(headers) + "}");
    }

    /** This response, with JSON text as its result. */
    public Response withResult(String json) {
        return new Response(status, body, json, failed);
    }

    /** This response as a final error. */
    public Response asFailure() {
        return new Response(status, body, result, true);
    }

    /** Work that returns null has nothing to say but that it is done. */
    static Response orEmpty(Response response) {
        return response == null ? new Response(Answer.OK, null, null, false) : response;
    }

    /** Whether all that it says is in a result, which a middleware would not replay. */
    boolean hasOnlyResult() {
        return result != null && !result.startsWith(HEADERS) && (body == null || body.length == 0);
    }

    /** The call that stores it, whose row is for {@link #asStored}. */
    Sql finishing(String scope, String key, UUID token) {
        // Without OFFSET the server would parse the result once for each mention.
        return Sql.select("result, idempotency." + (failed ? "fail" : "complete") + "(?, ?, ?, result, ?, ?)"
                + " FROM (SELECT " + Json.PARAMETER + " AS result OFFSET 0) given",
                scope, key, token, status, body, Json.of(result));
    }

    /** With the result as {@code jsonb} spells it, so that the first answer equals its replay. */
    Response asStored(ResultSet row) throws SQLException {
        return withResult(row.getString("result"));
    }
}
