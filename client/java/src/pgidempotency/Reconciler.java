package pgidempotency;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.sql.ResultSet;
import java.sql.SQLException;
import java.time.Instant;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;

/** Takes the keys that are in doubt one at a time, so that no key's lease runs out while it waits its turn. */
final class Reconciler {
    private static final Set<String> BARE_METHODS = Set.of("POST", "PATCH", "PUT", "DELETE");

    private record Recovered(Lease.Grant grant, String subject, boolean erased, Instant createdAt) {
    }

    private Reconciler() {
    }

    static <E extends Exception> List<Reconciled> reconcile(IdempotencyClient client, ReconcileOptions options,
            Work<DoubtfulKey, E> settle) throws SQLException, E {
        Errors.refuse(BARE_METHODS.contains(options.operation) && !options.anyRoute, "all routes without an operation"
                + " share this one: name the route with the filter's operation(), or say anyRoute()");
        Database database = client.database();
        Sql next = Sql.select(
                "*, idempotency.derive_key(scope, key) AS derived_key FROM idempotency.recover_next(?, 1, ?)",
                options.operation, options.lease);
        Map<List<String>, Reconciled> done = new LinkedHashMap<>();

        while (done.size() < options.maxKeys) {
            long start = System.nanoTime();
            Recovered found = Autocommit.send(database::openApart, next, row -> read(row, options));
            // An unsettled key comes back behind all the others.
            if (found == null || done.containsKey(List.of(found.grant().scope(), found.grant().key()))) {
                break;
            }
            String scope = found.grant().scope();
            String key = found.grant().key();
            try (Lease lease = new Lease(database, found.grant(), null)) {
                Response response = lease.run(attempt -> {
                    Response given = settle.run(new DoubtfulKey(scope, key, options.operation, found.subject(),
                            found.erased(), found.createdAt(), attempt));
                    return given == null || lease.isReleased() ? null : replayable(given, options.operation);
                });
                done.put(List.of(scope, key), new Reconciled(scope, key, stateOf(lease, response)));
            }
            client.report(scope, key, options.operation, Outcome.ACQUIRED, start);
        }
        return List.copyOf(done.values());
    }

    private static Recovered read(ResultSet row, ReconcileOptions options) throws SQLException {
        return new Recovered(Lease.Grant.read(row, row.getString("scope"), row.getString("key"), options.lease),
                row.getString("subject"), row.getBoolean("erased"), Sql.instant(row, "created_at"));
    }

    /** A route replays the body and not the result, and a record does not say whether a route with a name made it. */
    private static Response replayable(Response response, String operation) throws UsageException {
        if (!response.hasOnlyResult()) {
            return response;
        }
        Errors.refuse(BARE_METHODS.contains(operation.split(" ", 2)[0]),
                "an HTTP caller is never sent a result: return Response.json(), or a body and headers");
        return new Response(response.status(), response.result().getBytes(UTF_8), response.result(), response.failed());
    }

    private static String stateOf(Lease lease, Response response) {
        if (lease.isReleased()) {
            return "released";
        }
        if (response == null) {
            return "unsettled";
        }
        return response.failed() ? "failed" : "completed";
    }
}
