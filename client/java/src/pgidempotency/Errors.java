package pgidempotency;

import java.sql.SQLException;
import java.util.Set;
import java.util.stream.Stream;
import org.postgresql.util.PSQLException;
import org.postgresql.util.ServerErrorMessage;

/** Gives errors their types. */
final class Errors {
    static final System.Logger LOG = System.getLogger("pgidempotency");

    private static final Set<String> CONFLICTS = Set.of("40001", "40P01");

    /** A chain of causes can be a circle. */
    private static final int MAX_CAUSES = 32;

    private Errors() {
    }

    /** For an error in one of our own statements. Detail and context are dropped, as they can quote data. */
    static SQLException translate(SQLException error) {
        if (error instanceof IdempotencyException) {
            return error;
        }
        ServerErrorMessage sent = error instanceof PSQLException known ? known.getServerErrorMessage() : null;
        String message = sent == null ? error.getMessage() : sent.getMessage();
        String advised = sent == null || sent.getHint() == null ? message : message + ". " + sent.getHint();
        String state = String.valueOf(error.getSQLState());

        // Only an error in our own text has a position: a function that run() cannot find has none.
        boolean inOurText = sent != null && sent.getPosition() > 0;
        if (inOurText && state.equals("3F000")) {
            return new NotInstalledException(
                    "pg_idempotency is not installed in this database: call install() as its owner", state, error);
        }
        if (inOurText && state.equals("42883")) {
            return Installer.updateRequired("an older release", error);
        }
        return switch (state) {
            case "ID001", "ID002" -> new LeaseLostException(advised, state, error);
            case "ID003" -> new UnfinishedException(advised, state, error);
            case "ID004" -> new MismatchException(advised, state, error);
            case "54000" -> new TooLargeException(advised, state, null);
            case "22003", "22004", "22008", "22015", "22021", "22023", "22P02", "22P05" ->
                new UsageException(advised, state, null);
            default -> error;
        };
    }

    /** Whether it is a serialization failure or a deadlock, however a framework has wrapped it. */
    static boolean isConflict(Throwable error) {
        return Stream.iterate(error, each -> each != null, Throwable::getCause).limit(MAX_CAUSES).anyMatch(
                each -> each instanceof SQLException sql && CONFLICTS.contains(String.valueOf(sql.getSQLState())));
    }

    static ConnectionFailedException connectionFailed(SQLException cause) {
        return new ConnectionFailedException(
                "the connection to the database failed: " + cause.getMessage(), cause.getSQLState(), cause);
    }

    static ConnectionFailedException connectionLost() {
        return new ConnectionFailedException(
                "the connection to the database was lost, or dropped at a timeout", "08006", null);
    }

    static OutcomeUnknownException outcomeUnknown(String message, SQLException cause) {
        return new OutcomeUnknownException(message + ": repeat the call with the same key", "08007", cause);
    }

    static TransactionEndedException transactionEnded(SQLException cause) {
        return new TransactionEndedException("the work ended the transaction that holds its key", "2D000", cause);
    }

    static TransactionEndedException aborted(SQLException cause) {
        return new TransactionEndedException("an earlier statement failed, which aborted the transaction: to go on"
                + " after a failure, put that statement in a nested transaction, or in outside()", "25P02", cause);
    }

    static IdempotencyException lockTimeout(SQLException cause) {
        return new IdempotencyException("a statement outside the key's transaction waited too long for a lock: it must"
                + " not touch a row or a key that the surrounding transaction has written", "55P03", cause);
    }

    static UsageException wrongState(String message) {
        return new UsageException(message, "25000", null);
    }

    static void refuse(boolean wrong, String message) throws UsageException {
        if (wrong) {
            throw new UsageException(message, "22023", null);
        }
    }
}
