package pgidempotency;

import java.time.Duration;
import java.util.stream.Stream;

/** A key, and what it was sent for. What is left unset is the server's to decide, as are all limits. */
public final class Request {
    private static final int DEFAULT_RETRIES = 5;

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
    final String[] ignore;
    final Isolation isolation;
    final int retries;

    private Request(Builder builder) {
        if (builder.payload != null && builder.fingerprint != null) {
            throw new IllegalArgumentException("a request takes a payload or a fingerprint, not both");
        }
        if (builder.payload == null && builder.ignore.length > 0) {
            throw new IllegalArgumentException("ignore needs a payload");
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
        ignore = builder.ignore;
        isolation = builder.isolation;
        retries = builder.retries;
    }

    /** Begins a request. The scope says whose key it is: the authenticated caller, or a consumer group. */
    public static Builder builder(String scope, String key) {
        return new Builder(scope, key);
    }

    /**
     * A query of one of the server's functions that begin with scope, key, fingerprint and operation.
     *
     * @param call the function's name, after any columns and FROM
     * @param rest the further arguments, the closing parenthesis, and what follows
     */
    Sql select(String call, String rest, Object... values) {
        String digest = "?";
        Stream<Object> digested = Stream.of(payload == null ? fingerprint : (Object) Json.of(payload));
        if (ignore.length > 0) {
            // With no target, this is the fingerprint of the payload less what is ignored.
            digest = "idempotency.fingerprint_request(pg_catalog.convert_to(" + Json.PARAMETER + "::text, 'UTF8'),"
                    + " 'application/json', '', ?)";
            digested = Stream.of(Json.of(payload), ignore);
        } else if (payload != null) {
            digest = "idempotency.fingerprint(" + Json.PARAMETER + ")";
        }
        return Sql.select(call + "(?, ?, " + digest + ", ?, " + rest,
                Stream.of(Stream.of(scope, key), digested, Stream.of(operation), Stream.of(values))
                        .flatMap(part -> part).toArray());
    }

    /** Checks them here, so that a wrong one is found when the route is defined. */
    static String[] pointers(String... pointers) {
        for (String pointer : pointers) {
            if (!pointer.matches("(?s)/(?:[^~]|~[01])*+")) {
                throw new IllegalArgumentException("ignore takes JSON Pointers, such as /meta/sent");
            }
        }
        return pointers.clone();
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
        private String[] ignore = {};
        private Isolation isolation;
        private int retries = DEFAULT_RETRIES;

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

        /** Members of the payload that a retry may change: top-level names or JSON Pointers. Not for {@code run}. */
        public Builder ignore(String... members) {
            ignore = pointers(Stream.of(members).map(name -> name.contains("/") ? name : "/" + name.replace("~", "~0"))
                    .toArray(String[]::new));
            return this;
        }

        /** The level of a transaction that the call begins. By default the connection's. */
        public Builder isolation(Isolation level) {
            isolation = level;
            return this;
        }

        /** How often such a transaction is run again after a serialization failure or a deadlock. By default 5. */
        public Builder retries(int count) {
            if (count < 0) {
                throw new IllegalArgumentException("retries must not be negative");
            }
            retries = count;
            return this;
        }

        /** How long the finished record is kept. */
        public Builder ttl(Duration duration) {
            ttl = duration;
            return this;
        }

        /** How long to wait for a running duplicate. By default not at all, or 5 s for a message. */
        public Builder maxWait(Duration duration) {
            maxWait = duration;
            return this;
        }

        /** Whose data the record holds, for {@code erase}. Not for a message, which stores none. */
        public Builder subject(String whose) {
            subject = whose;
            return this;
        }

        /** For external work: how long after its last renewal the work is presumed dead. */
        public Builder lease(Duration duration) {
            lease = duration;
            return this;
        }

        /**
         * For external work: lets a retry run the work again once the lease has run out.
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
