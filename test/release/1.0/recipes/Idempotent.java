import java.sql.Connection;
import java.sql.PreparedStatement;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.util.UUID;

/** Runs database work once for each idempotency key, with JDBC. */
public final class Idempotent {
    public record Response(int status, byte[] body) {}

    public record Answer(String outcome, Response response) {}

    public interface Work {
        Response run() throws SQLException;
    }

    private Idempotent() {}

    /** payload is the request's JSON text; work must write through conn. */
    public static Answer runOnce(Connection conn, String scope, String key, String operation,
            String payload, Work work) throws SQLException {
        conn.setAutoCommit(false);
        try (PreparedStatement claim = conn.prepareStatement("""
                SELECT outcome, token, status, body FROM idempotency.claim(
                    ?, ?, idempotency.fingerprint(?::jsonb), operation => ?)""");
             PreparedStatement complete = conn.prepareStatement(
                "SELECT idempotency.complete(?, ?, ?, status => ?, body => ?)")) {
            claim.setString(1, scope);
            claim.setString(2, key);
            claim.setString(3, payload);
            claim.setString(4, operation);
            ResultSet row = claim.executeQuery();
            row.next();

            String outcome = row.getString("outcome");
            Response response = switch (outcome) {
                case "acquired" -> work.run();
                case "replay" -> new Response(row.getInt("status"), row.getBytes("body"));
                case "mismatch" -> new Response(422, new byte[0]);
                case "erased" -> new Response(410, new byte[0]);
                default -> new Response(409, new byte[0]);
            };
            if (outcome.equals("acquired")) {
                complete.setString(1, scope);
                complete.setString(2, key);
                complete.setObject(3, row.getObject("token", UUID.class));
                complete.setInt(4, response.status());
                complete.setBytes(5, response.body());
                complete.execute();
            }
            conn.commit();
            return new Answer(outcome, response);
        } catch (Throwable error) {
            if (!conn.isClosed()) {
                conn.rollback();
            }
            throw error;
        }
    }
}
