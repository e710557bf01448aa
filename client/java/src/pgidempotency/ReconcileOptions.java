package pgidempotency;

import static java.util.Objects.requireNonNull;

import java.time.Duration;

/** Which keys a reconciler takes. It is immutable. */
public final class ReconcileOptions {
    private static final int DEFAULT_MAX_KEYS = 100;

    final String operation;
    final boolean anyRoute;
    final int maxKeys;
    final Duration lease;

    private ReconcileOptions(String operation, boolean anyRoute, int maxKeys, Duration lease) {
        this.operation = operation;
        this.anyRoute = anyRoute;
        this.maxKeys = maxKeys;
        this.lease = lease;
    }

    /** Takes the keys of this operation, and so never releases those of another route. */
    public static ReconcileOptions operation(String name) {
        return new ReconcileOptions(requireNonNull(name, "operation"), false, DEFAULT_MAX_KEYS, null);
    }

    /** Allows a bare method such as {@code POST}, which all routes without an operation share. */
    public ReconcileOptions anyRoute() {
        return new ReconcileOptions(operation, true, maxKeys, lease);
    }

    /** How many keys one call takes. By default 100. */
    public ReconcileOptions maxKeys(int count) {
        if (count < 1) {
            throw new IllegalArgumentException("maxKeys must be at least 1");
        }
        return new ReconcileOptions(operation, anyRoute, count, lease);
    }

    /** How long a key is left alone after an attempt that did not settle it. By default the server's lease. */
    public ReconcileOptions lease(Duration duration) {
        return new ReconcileOptions(operation, anyRoute, maxKeys, duration);
    }
}
