package pgidempotency;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.time.Duration;
import java.util.List;
import java.util.Locale;
import java.util.Map;

/** The RFC 9457 problems of a call's outcomes, and those of the filter that the database cannot give. */
enum Problem {
    IN_PROGRESS(409, "Conflict", "A request with this Idempotency-Key is still running. Send it again later."),
    IN_DOUBT(409, "Conflict", "A request with this Idempotency-Key was interrupted, and its outcome is not known yet."
            + " Do not send it with a new key."),
    MISMATCH(422, "Unprocessable Content", "This Idempotency-Key was used for a different request."),
    ERASED(410, "Gone", "This Idempotency-Key was used, and its response has been erased."),
    BODY_TOO_LARGE(413, "Content Too Large", "The request's body is larger than this operation allows."),
    RESPONSE_TOO_LARGE(500, "Internal Server Error", "The response was too large to store, so the request was undone."),
    INTERNAL_ERROR(500, "Internal Server Error",
            "The request could not be processed. It is safe to send it again with the same Idempotency-Key."),
    TRY_AGAIN(503, "Service Unavailable",
            "The request could not be finished. Send it again with the same Idempotency-Key."),
    OUTCOME_UNKNOWN(503, "Service Unavailable",
            "The request may have taken effect. Send it again with the same Idempotency-Key.");

    /** Thrown to answer a request with a problem. A cause is for the application's log. */
    static final class Refusal extends Exception {
        private static final long serialVersionUID = 1L;

        final Problem problem;

        Refusal(Problem problem, Throwable cause) {
            super(problem.detail, cause, false, false);
            this.problem = problem;
        }
    }

    private final int status;
    private final String title;
    private final String detail;

    Problem(int status, String title, String detail) {
        this.status = status;
        this.title = title;
        this.detail = detail;
    }

    /** For an error in one of our statements. */
    static Refusal refusalFor(Throwable error) {
        if (error instanceof OutcomeUnknownException) {
            return OUTCOME_UNKNOWN.because(error);
        }
        boolean passing = error instanceof ConnectionFailedException || Errors.isConflict(error);
        return (passing ? TRY_AGAIN : INTERNAL_ERROR).because(error);
    }

    Refusal because(Throwable cause) {
        return new Refusal(this, cause);
    }

    Answer answer(Outcome outcome, Duration retryAfter) {
        return new Answer(outcome, status, reply(null).body(), null, false, retryAfter);
    }

    Reply reply(String documentationUrl) {
        Map<String, List<String>> headers = Reply.noHeaders();
        headers.put("content-type", List.of("application/problem+json"));
        if (documentationUrl != null) {
            headers.put("link", List.of("<" + documentationUrl + ">; rel=\"describedby\""));
        }
        if (this == TRY_AGAIN || this == OUTCOME_UNKNOWN) {
            headers.put("retry-after", List.of("1"));
        }
        String json = "{\"type\":\"%s\",\"title\":\"%s\",\"status\":%s,\"code\":\"%s\",\"detail\":\"%s\"}".formatted(
                documentationUrl == null ? "about:blank" : documentationUrl, title, status,
                name().toLowerCase(Locale.ROOT), detail);
        return new Reply(status, headers, json.getBytes(UTF_8));
    }
}
