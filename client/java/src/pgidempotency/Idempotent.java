package pgidempotency;

import java.sql.Connection;
import java.sql.SQLException;

/** The call of release 1.0's Java recipe: import this class, and delete your copy. */
public final class Idempotent {
    /** What the work returns. */
    public record Response(int status, byte[] body) {
    }

    /** An outcome's name in SQL, and the response to send. */
    public record Answer(String outcome, Response response) {
    }

    /** Work that writes through the connection that {@link #runOnce} was given. */
    public interface Work {
        /** Does the work. */
        Response run() throws SQLException;
    }

    private Idempotent() {
    }

    /**
     * {@link IdempotencyClient#once}, but the work has the bare connection: if it ends the
     * transaction, the call throws, though it cannot stop what the work does next. As the recipe did,
     * this commits even with auto-commit off, unless a statement has opened a transaction already.
     */
    public static Answer runOnce(Connection conn, String scope, String key, String operation,
            String payload, Work work) throws SQLException {
        if (payload == null) {
            throw new UsageException("payload must not be null", "22004", null);
        }
        Request request = Request.builder(scope, key).operation(operation).payload(payload).build();
        pgidempotency.Answer answer = new IdempotencyClient(new Source(null, conn, false)).once(request, tx -> {
            Response response = work.run();
            return pgidempotency.Response.of(response.status(), response.body());
        });
        boolean responded = answer.outcome() == Outcome.ACQUIRED || answer.outcome() == Outcome.REPLAY;
        return new Answer(answer.outcome().toString(),
                new Response(answer.status(), responded ? answer.body() : new byte[0]));
    }
}
