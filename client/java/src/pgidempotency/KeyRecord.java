package pgidempotency;

import java.sql.ResultSet;
import java.sql.SQLException;
import java.time.Instant;

/**
 * What happened to a key: a {@code key_record} of the SQL reference. What is NULL there is null here.
 *
 * @param state {@code processing}, {@code completed}, {@code failed} or {@code released}
 * @param result JSON text
 * @param checkpoint JSON text
 */
public record KeyRecord(String scope, String key, String operation, String subject, String state, boolean inDoubt,
        boolean erased, int attempt, Integer status, String result, byte[] body, String checkpoint, Instant createdAt,
        Instant leaseUntil, Instant expiresAt) {
    static KeyRecord read(ResultSet row) throws SQLException {
        return new KeyRecord(row.getString("scope"), row.getString("key"), row.getString("operation"),
                row.getString("subject"), row.getString("state"), row.getBoolean("in_doubt"), row.getBoolean("erased"),
                row.getInt("attempt"), row.getObject("status", Integer.class), row.getString("result"),
                row.getBytes("body"), row.getString("checkpoint"), Sql.instant(row, "created_at"),
                Sql.instant(row, "lease_until"), Sql.instant(row, "expires_at"));
    }
}
