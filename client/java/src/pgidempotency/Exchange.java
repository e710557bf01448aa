package pgidempotency;

import static java.lang.System.Logger.Level.DEBUG;
import static java.lang.System.Logger.Level.WARNING;
import static java.nio.charset.StandardCharsets.ISO_8859_1;
import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.Objects.requireNonNullElse;

import jakarta.servlet.FilterChain;
import jakarta.servlet.ServletException;
import jakarta.servlet.http.HttpServletRequest;
import jakarta.servlet.http.HttpServletResponse;
import java.io.IOException;
import java.net.URLEncoder;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.sql.SQLTimeoutException;
import java.time.Duration;
import java.util.Collections;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.UUID;
import java.util.concurrent.TimeoutException;
import java.util.function.BiConsumer;
import pgidempotency.Problem.Refusal;

/** One protected request, between {@code http_begin} and {@code http_finish}, which make the decisions. */
final class Exchange {
    private static final String STORED = "stored";
    private static final Duration WITHDRAWAL_TIMEOUT = Duration.ofSeconds(1);
    private static final Reply THROWN = new Reply(HttpServletResponse.SC_INTERNAL_SERVER_ERROR, Map.of(), null);

    /** One of {@code grant} and {@code reply} is null. */
    private record Begun(String outcome, String key, Lease.Grant grant, Reply reply, int maxResultSize) {
    }

    private final IdempotencyFilter.Builder options;
    private final Database database;
    private final HttpServletRequest request;
    private final BufferedResponse response;
    private final FilterChain chain;
    private final long start = System.nanoTime();
    private String scope;
    private String subject;
    private RequestBody body;
    private Deadline deadline;
    private Begun begun;

    Exchange(IdempotencyFilter.Builder options, HttpServletRequest request, HttpServletResponse response,
            FilterChain chain) {
        this.options = options;
        this.request = request;
        this.response = new BufferedResponse(response);
        this.chain = chain;
        database = options.client.database().withPoolTimeout(options.poolTimeout);
    }

    /** Answers the request, with or without its handler. What that throws is passed on, once the key is settled. */
    void serve() throws IOException, ServletException {
        scope = options.scope.apply(request);
        if (scope == null || scope.isEmpty()) {
            throw new ServletException("the request has no scope: put IdempotencyFilter after authentication");
        }
        subject = options.subject.apply(request);
        try {
            body = RequestBody.read(request, options.bodyLimitBytes);
            deadline = new Deadline(options.timeout);
            if (options.mode == Mode.TRANSACTION) {
                inTransaction();
            } else {
                external();
            }
        } catch (Refusal refusal) {
            if (refusal.getCause() != null) {
                tell(options.onError, refusal.getCause());
            }
            response.send(refusal.problem.reply(options.documentationUrl));
        } catch (Throwable error) {
            response.discard();
            throw error;
        } finally {
            if (deadline != null) {
                deadline.stop();
            }
            report();
        }
    }

    private void inTransaction() throws IOException, ServletException, Refusal {
        Reply reply = null;
        boolean stored = false;
        try (Transaction transaction = new Transaction(watched(database.openApart()))) {
            begun = transaction.begin(options.isolation, beginning(null), this::read);
            if (begun.grant() == null) {
                transaction.end();
            } else {
                Idempotency given = new Idempotency(
                        scope, begun.key(), transaction.enter(database, Context.Kind.APART), null);
                reply = handle(given, Problem.TRY_AGAIN);
                transaction.leave();
                if (response.hasOverflowed()) {
                    throw Problem.RESPONSE_TOO_LARGE.because(new IOException("the response is over max_result_size"));
                }
                stored = commit(transaction, given, reply);
            }
        } catch (SQLException error) {
            if (begun != null && error instanceof TooLargeException) {
                throw Problem.RESPONSE_TOO_LARGE.because(error);
            }
            throw deadline.isExpired() ? Problem.TRY_AGAIN.because(timeout()) : Problem.refusalFor(error);
        }
        send(reply, stored);
    }

    private void external() throws IOException, ServletException, Refusal {
        claim();
        if (begun.grant() == null) {
            send(null, false);
            return;
        }
        Reply reply;
        boolean stored;
        try (Lease lease = new Lease(database, begun.grant(), options.isolation)) {
            deadline.onExpiry(lease::abandon);
            Idempotency given = new Idempotency(scope, begun.key(), null, lease);
            try {
                reply = handle(given, Problem.OUTCOME_UNKNOWN);
            } catch (IOException | ServletException | RuntimeException | Error error) {
                try {
                    settle(lease, given, THROWN);
                } catch (SQLException alsoFailed) {
                    error.addSuppressed(alsoFailed);
                }
                throw error;
            }
            if (response.hasOverflowed()) {
                given.withhold();
            }
            Transaction transaction = lease.endWork();
            stored = transaction != null && given.keepsWrites(reply.status()) && !given.isReleased()
                    && commit(transaction, given, reply) || settle(lease, given, reply);
        } catch (SQLException error) {
            throw Problem.OUTCOME_UNKNOWN.because(error);
        }
        send(reply, stored);
    }

    /** Commits an external claim. If that may have happened and the handler is not to run, frees the key. */
    private void claim() throws Refusal {
        UUID token = UUID.randomUUID();
        try {
            begun = Lease.claim(database, () -> watched(database.openApart()), beginning(token), this::read);
        } catch (SQLException error) {
            if (error instanceof OutcomeUnknownException || deadline.isExpired()) {
                withdraw(token);
                throw Problem.TRY_AGAIN.because(error);
            }
            throw Problem.refusalFor(error);
        }
        if (begun.grant() != null && deadline.isExpired()) {
            withdraw(token);
            throw Problem.TRY_AGAIN.because(timeout());
        }
    }

    /** Only the server can read the key from the header, so the claim is made once more, and given up. */
    private void withdraw(UUID token) {
        Deadline patience = new Deadline(WITHDRAWAL_TIMEOUT);
        try (Transaction transaction = new Transaction(database.withPoolTimeout(WITHDRAWAL_TIMEOUT).openApart())) {
            patience.onExpiry(transaction.session()::interrupt);
            Begun again = transaction.begin(null, beginning(token, Duration.ZERO), this::read);
            if (again.grant() != null) {
                transaction.session().query(Sql.select("idempotency.http_finish(?, ?, ?, 'external', 503,"
                        + " override => 'release', started => false)", scope, again.key(), token), row -> null);
            }
            transaction.end();
        } catch (SQLException error) {
            Errors.LOG.log(DEBUG, "could not free a key whose handler never ran", error);
        } finally {
            patience.stop();
        }
    }

    /** Runs the handler. If its time is up when it ends, neither its answer nor its exception counts. */
    private Reply handle(Idempotency given, Problem ifLate) throws IOException, ServletException, Refusal {
        response.limitTo(begun.maxResultSize(), options.mode == Mode.EXTERNAL);
        request.setAttribute(Idempotency.ATTRIBUTE, given);
        Idempotency.CURRENT.set(given);
        try {
            chain.doFilter(new BufferedRequest(request, body), response);
        } catch (IOException | ServletException | RuntimeException error) {
            if (deadline.stop()) {
                if (options.mode == Mode.TRANSACTION && Errors.isConflict(error)) {
                    throw Problem.TRY_AGAIN.because(error);
                }
                throw error;
            }
        } finally {
            Idempotency.CURRENT.remove();
        }
        if (!deadline.stop()) {
            throw ifLate.because(timeout());
        }
        Reply reply = response.finish();
        if (reply.onlyMovesSlashOf(request.getRequestURI()) && !given.isStarted()) {
            given.release();
        }
        return reply;
    }

    /** Says whether the response was stored. If not, the transaction is left to be rolled back. */
    private boolean commit(Transaction transaction, Idempotency given, Reply reply) throws SQLException {
        // In this order, a late keep() or release() on another thread cannot commit a key that the server frees.
        boolean keepsWrites = given.keepsWrites(reply.status());
        Sql finish = finishing(given, reply, true);
        // A 5xx is never stored, so the handler's error is sent even if it has lost or spoiled its transaction.
        if (given.isReleased() || reply.status() >= Response.FIRST_SERVER_ERROR) {
            return false;
        }
        // The server stores every other answer that keeps its writes, or else raises, so COMMIT can go with it.
        if (keepsWrites) {
            return transaction.commit(finish, row -> true);
        }
        if (!transaction.withoutWork(finish, Exchange::isStored)) {
            return false;
        }
        transaction.end();
        return true;
    }

    private boolean settle(Lease lease, Idempotency given, Reply reply) throws SQLException {
        return requireNonNullElse(lease.settle(finishing(given, reply, lease.isStarted()), Exchange::isStored), true);
    }

    /** Sends the handler's reply, or if it did not run, the server's. */
    private void send(Reply reply, boolean stored) throws IOException {
        if (reply == null) {
            response.send(begun.reply().acceptableTo(header("Accept-Encoding")));
        } else {
            response.sendAnswer(reply, stored);
        }
    }

    private Session watched(Session session) throws SQLException {
        deadline.onExpiry(session::interrupt);
        if (deadline.isExpired()) {
            throw new SQLTimeoutException(timeout().getMessage());
        }
        return session;
    }

    private Sql beginning(UUID token) {
        return beginning(token, options.maxWait);
    }

    private Sql beginning(UUID token, Duration wait) {
        String method = request.getMethod();
        String target = target();
        String key = header(options.header);
        return Sql.select("outcome, key, token, attempt, checkpoint, derived_key, " + Reply.COLUMNS
                + ", idempotency.max_result_size(), "
                + Sql.seconds("CASE WHEN ? THEN coalesce(?, idempotency.http_lease(?, ?, ?)) END") + " AS lease"
                + " FROM idempotency.http_begin(?, ?, ?, ?, content_type => ?, body => ?, operation => ?, ignore => ?,"
                + " ttl => ?, lease => ?, wait => ?, takeover => ?, subject => ?, token => ?, documentation_url => ?)",
                options.mode == Mode.EXTERNAL, options.lease, method, target, options.operation,
                scope, key == null ? null : key.replaceAll("[^\\x01-\\x7F]", "\u007F"), method, target,
                body.contentType(), body.content(), options.operation, options.ignore, options.ttl, options.lease,
                wait, options.takeover, subject, token, options.documentationUrl);
    }

    private Begun read(ResultSet row) throws SQLException {
        String key = row.getString("key");
        boolean acquired = row.getString("token") != null;
        return new Begun(row.getString("outcome"), key,
                acquired ? Lease.Grant.read(row, scope, key, Sql.duration(row, "lease")) : null,
                acquired ? null : Reply.read(row), row.getInt("max_result_size"));
    }

    private Sql finishing(Idempotency given, Reply reply, boolean started) {
        return Sql.select("idempotency.http_finish(?, ?, ?, ?, ?, ?, ?, ?, ?)", scope, begun.key(),
                begun.grant().token(), options.mode.name().toLowerCase(Locale.ROOT), reply.status(),
                given.isWithheld() ? "{}" : Headers.toJson(reply.headers()), given.isWithheld() ? null : reply.body(),
                given.override(), started);
    }

    private static boolean isStored(ResultSet row) throws SQLException {
        return STORED.equals(row.getString(1));
    }

    /** The path and the query as they were sent, with what is not ASCII percent-encoded. */
    private String target() {
        String query = request.getQueryString();
        StringBuilder target = new StringBuilder();
        for (char c : (request.getRequestURI() + (query == null ? "" : "?" + query)).toCharArray()) {
            if (c < 0x7F) {
                target.append(c);
            } else {
                target.append(URLEncoder.encode(String.valueOf(c), c <= 0xFF ? ISO_8859_1 : UTF_8));
            }
        }
        return target.toString();
    }

    /** Its repeats joined with commas, or null. */
    private String header(String name) {
        List<String> values = Collections.list(request.getHeaders(name));
        return values.isEmpty() ? null : String.join(",", values);
    }

    private TimeoutException timeout() {
        return new TimeoutException("the request was not answered within " + options.timeout.toMillis() + " ms");
    }

    /** A bad key never reaches a claim, so it has a problem's code in place of an outcome. */
    private void report() {
        if (begun != null) {
            Outcome.find(begun.outcome()).ifPresentOrElse(
                    outcome -> options.client.report(scope, begun.key(),
                            requireNonNullElse(options.operation, request.getMethod()), outcome, start),
                    () -> tell(options.onBadKey, begun.outcome()));
        }
    }

    private <T> void tell(BiConsumer<T, HttpServletRequest> listener, T news) {
        try {
            listener.accept(news, request);
        } catch (RuntimeException error) {
            Errors.LOG.log(WARNING, "a listener of the filter failed", error);
        }
    }
}
