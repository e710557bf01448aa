package pgidempotency;

import java.sql.ResultSet;
import java.sql.SQLException;
import java.time.Duration;
import java.time.Instant;
import java.time.OffsetDateTime;

/** One or more statements of ours, with the values of their parameters. They take one round trip. */
record Sql(String text, Object... values) {
    /** Cloudflare's Hyperdrive answers a SELECT from its cache unless that calls a function such as this one. */
    private static final String UNCACHED = " WHERE pg_catalog.now() IS NOT NULL";

    /** A query, given as what stands between SELECT and WHERE. */
    static Sql select(String text, Object... values) {
        return new Sql("SELECT " + text + UNCACHED, values);
    }

    /** An interval as a column for {@link #duration}. */
    static String seconds(String interval) {
        return "pg_catalog.date_part('epoch', " + interval + ")";
    }

    static Duration duration(ResultSet row, String column) throws SQLException {
        return Duration.ofMillis((long) Math.ceil(row.getDouble(column) * 1000));
    }

    static Instant instant(ResultSet row, String column) throws SQLException {
        OffsetDateTime time = row.getObject(column, OffsetDateTime.class);
        return time == null ? null : time.toInstant();
    }

    Sql after(String statement) {
        return new Sql(statement + "; " + text, values);
    }

    Sql then(String statement) {
        return new Sql(text + "; " + statement, values);
    }
}
