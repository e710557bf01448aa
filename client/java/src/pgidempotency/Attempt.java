package pgidempotency;

import java.sql.Connection;
import java.sql.SQLException;
import java.util.UUID;

/** What work outside the database is given. Any thread may use it, until the work returns. */
public interface Attempt {
    /** The key to send downstream. It is the same on every attempt. */
    UUID derivedKey();

    /** Another such key, for each further downstream call. */
    UUID derivedKey(String step) throws SQLException;

    /** The number of this attempt, from 1. */
    int number();

    /** The JSON text that an earlier attempt saved, or null. */
    String checkpoint();

    /** Saves progress, as JSON text, for the next attempt or for a reconciler. Not after {@link #begin}. */
    void saveCheckpoint(String json) throws SQLException;

    /** Whether a renewal has found the key taken over or settled. */
    boolean isLost();

    /**
     * Opens the transaction in which the response will be stored. Call it after the outside call, on the
     * work's own thread. The pool joins it from then on, and its writes commit with the response that the work
     * returns. In the filter, that must be below 400, or kept. A second call returns the same connection.
     */
    Connection begin() throws SQLException;

    /** Says that nothing has happened, for certain. When the work ends, the key is freed and nothing is stored. */
    void release();
}
