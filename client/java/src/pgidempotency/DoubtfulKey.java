package pgidempotency;

import java.time.Instant;

/**
 * A key that was in doubt, and is now the reconciler's.
 *
 * @param subject null if it has none
 * @param attempt has the derived key, the checkpoint, {@code begin()} and {@code release()}
 */
public record DoubtfulKey(String scope, String key, String operation, String subject, boolean erased,
        Instant createdAt, Attempt attempt) {
}
