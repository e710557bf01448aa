package pgidempotency;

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

    /** Saves progress, as JSON text, for the next attempt or for a reconciler. */
    void saveCheckpoint(String json) throws SQLException;

    /** Whether a renewal has found the key taken over or settled. */
    boolean isLost();

    /** Says that nothing has happened, for certain. When the work ends, the key is freed and nothing is stored. */
    void release();
}
