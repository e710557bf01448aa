package pgidempotency;

/**
 * What {@link IdempotencyClient#install} left in the database.
 *
 * @param edition {@code extension} or {@code portable}
 * @param version the release of the SQL, such as {@code 1.2}
 * @param action what the call did: {@code none}, {@code installed}, {@code updated} or {@code repaired}
 */
public record Installation(String edition, String version, String action) {
}
