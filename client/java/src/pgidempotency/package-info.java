/**
 * Runs work once for each idempotency key, on a PostgreSQL database that has pg_idempotency.
 * Start at {@link pgidempotency.IdempotencyClient}.
 */
package pgidempotency;
