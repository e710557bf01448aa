package pgidempotency;

import static java.nio.charset.StandardCharsets.UTF_8;

/**
 * What the work returns, to be stored and replayed.
 *
 * @param status usually an HTTP status
 * @param body any bytes, or null
 * @param result JSON text, or null
 * @param failed whether it is stored as a final error; the work's writes are kept either way
 */
public record Response(int status, byte[] body, String result, boolean failed) {
    /** A success with these bytes. */
    public static Response of(int status, byte[] body) {
        return new Response(status, body, null, false);
    }

    /** A success with this text, in UTF-8. */
    public static Response of(int status, String body) {
        return of(status, body.getBytes(UTF_8));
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

    /** The call that stores it. Its parameters are scope, key, token, result, status and body. */
    String finishing() {
        return failed ? "SELECT idempotency.fail(?, ?, ?, ?, ?, ?)" : "SELECT idempotency.complete(?, ?, ?, ?, ?, ?)";
    }
}
