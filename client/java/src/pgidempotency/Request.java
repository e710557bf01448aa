package pgidempotency;

import java.time.Duration;

/** A key, and what it was sent for. What is left unset is the server's to decide, as are all limits. */
public final class Request {
    final String scope;
    final String key;
    final String operation;
    final String payload;
    final byte[] fingerprint;
    final Duration ttl;
    final Duration maxWait;
    final String subject;
    final Duration lease;
    final boolean takeover;

    private Request(Builder builder) {
        if (builder.payload != null && builder.fingerprint != null) {
            throw new IllegalArgumentException("a request takes a payload or a fingerprint, not both");
        }
        scope = builder.scope;
        key = builder.key;
        operation = builder.operation;
        payload = builder.payload;
        fingerprint = builder.fingerprint;
        ttl = builder.ttl;
        maxWait = builder.maxWait;
        subject = builder.subject;
        lease = builder.lease;
        takeover = builder.takeover;
    }

    /** Begins a request. The scope says whose key it is: the authenticated caller, or a consumer group. */
    public static Builder builder(String scope, String key) {
        return new Builder(scope, key);
    }

    /** The SQL for the fingerprint, whose one parameter is {@link #fingerprintValue}. */
    String fingerprintSql() {
        return payload == null ? "?" : "idempotency.fingerprint(?)";
    }

    Object fingerprintValue() {
        return payload == null ? fingerprint : payload;
    }

    /** The options of a request. */
    public static final class Builder {
        private final String scope;
        private final String key;
        private String operation = "";
        private String payload;
        private byte[] fingerprint;
        private Duration ttl;
        private Duration maxWait;
        private String subject;
        private Duration lease;
        private boolean takeover;

        private Builder(String scope, String key) {
            this.scope = scope;
            this.key = key;
        }

        /** The endpoint. The same key on another operation is a mismatch. */
        public Builder operation(String name) {
            operation = name;
            return this;
        }

        /** JSON text, which the server fingerprints. The same key with another payload is a mismatch. */
        public Builder payload(String json) {
            payload = json;
            return this;
        }

        /** In place of a payload, 32 bytes, such as those of {@code fingerprint_request}. Not for {@code run}. */
        public Builder fingerprint(byte[] digest) {
            fingerprint = digest.clone();
            return this;
        }

        /** How long the finished record is kept. */
        public Builder ttl(Duration duration) {
            ttl = duration;
            return this;
        }

        /** How long to wait for a running duplicate. By default not at all, or 5 s in {@code firstTime}. */
        public Builder maxWait(Duration duration) {
            maxWait = duration;
            return this;
        }

        /** Whose data the record holds, for {@code erase}. Not for {@code firstTime}, which stores none. */
        public Builder subject(String whose) {
            subject = whose;
            return this;
        }

        /** For {@code onceExternal}: how long after its last renewal the work is presumed dead. */
        public Builder lease(Duration duration) {
            lease = duration;
            return this;
        }

        /**
         * For {@code onceExternal}: lets a retry run the work again once the lease has run out.
         * Only for a service that honours the derived key.
         */
        public Builder takeover(boolean allowed) {
            takeover = allowed;
            return this;
        }

        /** The request, which is immutable. */
        public Request build() {
            return new Request(this);
        }
    }
}
