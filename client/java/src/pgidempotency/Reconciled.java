package pgidempotency;

/**
 * What a reconciler made of a key.
 *
 * @param state {@code completed}, {@code failed}, {@code released}, or {@code unsettled} for a key that is in doubt
 *     again when the reconciler's lease has run out
 */
public record Reconciled(String scope, String key, String state) {
}
