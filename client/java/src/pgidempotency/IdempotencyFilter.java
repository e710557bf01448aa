package pgidempotency;

import static java.lang.System.Logger.Level.ERROR;
import static java.util.Objects.requireNonNull;

import jakarta.servlet.DispatcherType;
import jakarta.servlet.Filter;
import jakarta.servlet.FilterChain;
import jakarta.servlet.ServletException;
import jakarta.servlet.ServletRequest;
import jakarta.servlet.ServletResponse;
import jakarta.servlet.http.HttpServletRequest;
import jakarta.servlet.http.HttpServletResponse;
import java.io.IOException;
import java.time.Duration;
import java.util.function.BiConsumer;
import java.util.function.Function;
import javax.sql.DataSource;

/**
 * Runs a request's handler once for each {@code Idempotency-Key}, and replays its response to every retry.
 * Put it after authentication.
 */
public final class IdempotencyFilter implements Filter {
    private final Builder options;

    private IdempotencyFilter(Builder options) {
        this.options = options;
    }

    /**
     * Begins a filter.
     *
     * @param scope gives the authenticated caller, whose key it is: whoever can choose a scope can replay its
     *     responses
     */
    public static Builder builder(DataSource pool, Mode mode, Function<HttpServletRequest, String> scope) {
        return builder(IdempotencyClient.of(pool), mode, scope);
    }

    /** The same, with a client's pool, hook, reserve and purging. */
    public static Builder builder(IdempotencyClient client, Mode mode, Function<HttpServletRequest, String> scope) {
        return new Builder(client, mode, scope);
    }

    @Override
    public void doFilter(ServletRequest request, ServletResponse response, FilterChain chain)
            throws IOException, ServletException {
        if (request instanceof HttpServletRequest http && protects(http)) {
            if (request.getAttribute(Idempotency.ATTRIBUTE) instanceof Idempotency) {
                throw new ServletException("IdempotencyFilter is on this route twice");
            }
            new Exchange(options, http, (HttpServletResponse) response, chain).serve();
        } else {
            chain.doFilter(request, response);
        }
    }

    private boolean protects(HttpServletRequest request) {
        boolean hasKey = request.getHeader(options.header) != null;
        return request.getDispatcherType() == DispatcherType.REQUEST && switch (request.getMethod()) {
            case "POST", "PATCH" -> hasKey || options.required;
            case "PUT", "DELETE" -> hasKey;
            default -> false;
        };
    }

    /** The options of a filter. What is left unset is the server's to decide, unless a default is named. */
    public static final class Builder implements Cloneable {
        final IdempotencyClient client;
        final Mode mode;
        final Function<HttpServletRequest, String> scope;
        Function<HttpServletRequest, String> subject = request -> null;
        String header = "Idempotency-Key";
        boolean required = true;
        String operation;
        String[] ignore = {};
        int bodyLimitBytes = 1024 * 1024;
        Duration timeout = Duration.ofSeconds(30);
        Duration poolTimeout = Duration.ofSeconds(5);
        Duration ttl;
        Duration maxWait;
        Duration lease;
        boolean takeover;
        Isolation isolation;
        String documentationUrl;
        BiConsumer<String, HttpServletRequest> onBadKey = (code, request) -> { };
        BiConsumer<Throwable, HttpServletRequest> onError =
                (error, request) -> Errors.LOG.log(ERROR, "a protected request has failed", error);

        private Builder(IdempotencyClient client, Mode mode, Function<HttpServletRequest, String> scope) {
            this.client = requireNonNull(client, "client");
            this.mode = requireNonNull(mode, "mode");
            this.scope = requireNonNull(scope, "scope");
        }

        /** Whether a POST or a PATCH must have a key. By default it must. */
        public Builder required(boolean must) {
            required = must;
            return this;
        }

        /** Another name for the header {@code Idempotency-Key}. */
        public Builder header(String name) {
            check(Headers.isName(name), "header must be the name of an HTTP header");
            header = name;
            return this;
        }

        /** The route's name, for its policy and its reconciler. By default the request's method. */
        public Builder operation(String name) {
            operation = name;
            return this;
        }

        /** JSON Pointers to members of the body that a retry may change. */
        public Builder ignore(String... pointers) {
            ignore = Request.pointers(pointers);
            return this;
        }

        /** Gives whose data the record holds, for {@code erase}, or null. */
        public Builder subject(Function<HttpServletRequest, String> whose) {
            subject = requireNonNull(whose, "subject");
            return this;
        }

        /** The largest body that a request may have. By default 1,048,576. */
        public Builder bodyLimitBytes(int bytes) {
            check(bytes >= 0, "bodyLimitBytes must not be negative");
            bodyLimitBytes = bytes;
            return this;
        }

        /** How long the claim and the handler have together. By default 30 s. */
        public Builder timeout(Duration duration) {
            timeout = positive("timeout", duration);
            return this;
        }

        /** How long to wait for a connection. By default 5 s. */
        public Builder poolTimeout(Duration duration) {
            poolTimeout = positive("poolTimeout", duration);
            return this;
        }

        /** How long the response is kept. */
        public Builder ttl(Duration duration) {
            ttl = positive("ttl", duration);
            return this;
        }

        /** How long to wait for a running duplicate. By default not at all. */
        public Builder maxWait(Duration duration) {
            check(!duration.isNegative(), "maxWait must not be negative");
            maxWait = duration;
            return this;
        }

        /** In the mode {@code EXTERNAL}: how long after its last renewal the handler is presumed dead. */
        public Builder lease(Duration duration) {
            lease = positive("lease", duration);
            return this;
        }

        /** In the mode {@code EXTERNAL}: a retry may run the handler again, as downstream honours the derived key. */
        public Builder takeover(boolean allowed) {
            takeover = allowed;
            return this;
        }

        /** The level of the key's transaction. By default the connection's. */
        public Builder isolation(Isolation level) {
            isolation = level;
            return this;
        }

        /** Your page on keys and their expiry, to which problems link. */
        public Builder documentationUrl(String url) {
            check(url.matches("[!#-;=?-\\[\\]-~]+"),
                    "documentationUrl must be a URL, with spaces and what is not ASCII percent-encoded");
            documentationUrl = url;
            return this;
        }

        /** Is told the problem's code, such as {@code key_missing}, when the filter answers 400. */
        public Builder onBadKey(BiConsumer<String, HttpServletRequest> listener) {
            onBadKey = requireNonNull(listener, "onBadKey");
            return this;
        }

        /** Is told why the filter answered 500 or 503. By default that is logged. */
        public Builder onError(BiConsumer<Throwable, HttpServletRequest> listener) {
            onError = requireNonNull(listener, "onError");
            return this;
        }

        /** The filter, which later changes to this builder do not reach. */
        public IdempotencyFilter build() {
            Database database = client.database();
            check(database.isPool(), "the filter needs a client with a DataSource");
            check(mode == Mode.EXTERNAL || lease == null && !takeover, "only the mode EXTERNAL has lease and takeover");
            check(Database.HAS_SPRING || Database.unwrap(database.dataSource(), JoiningDataSource.class) != null,
                    "what the handler writes through this pool would not commit with the key: wrap it with"
                    + " new JoiningDataSource(pool), and give that to both the filter and the application");
            try {
                return new IdempotencyFilter((Builder) clone());
            } catch (CloneNotSupportedException impossible) {
                throw new AssertionError(impossible);
            }
        }

        private static Duration positive(String name, Duration duration) {
            check(!duration.isNegative() && !duration.isZero(), name + " must be above zero");
            return duration;
        }

        private static void check(boolean right, String message) {
            if (!right) {
                throw new IllegalArgumentException(message);
            }
        }
    }
}
