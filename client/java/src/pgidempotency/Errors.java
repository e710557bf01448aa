package pgidempotency;

import java.sql.SQLException;
import org.postgresql.util.PSQLException;
import org.postgresql.util.ServerErrorMessage;

/** Gives errors their types. */
final class Errors {
    static final System.Logger LOG = System.getLogger("pgidempotency");

    private Errors() {
    }

    /** For an error in one of our own statements. Detail and context are dropped, as they quote JSON. */
    static SQLException translate(SQLException error) {
        ServerErrorMessage sent = error instanceof PSQLException known ? known.getServerErrorMessage() : null;
        String message = sent == null ? error.getMessage() : sent.getMessage();
        String advised = sent == null || sent.getHint() == null ? message : message + ". " + sent.getHint();
        String state = String.valueOf(error.getSQLState());

        if (state.equals("3F000") && message.contains("idempotency")) {
            return new NotInstalledException("pg_idempotency is not installed in this database", state, error);
        }
        if (state.equals("42883") && message.contains("idempotency.")) {
            return new UpdateRequiredException("this call needs pg_idempotency 1.1: update the database", state, error);
        }
        return switch (state) {
            case "ID001", "ID002" -> new LeaseLostException(advised, state, error);
            case "ID003" -> new UnfinishedException(advised, state, error);
            case "ID004" -> new MismatchException(advised, state, error);
            case "54000" -> new TooLargeException(advised, state, null);
            case "22004", "22008", "22015", "22021", "22023", "22P02", "22P05" ->
                new UsageException(advised, state, null);
            default -> error;
        };
    }

    static ConnectionFailedException connectionFailed(SQLException cause) {
        return new ConnectionFailedException(
                "the connection to the database failed: " + cause.getMessage(), cause.getSQLState(), cause);
    }

    static OutcomeUnknownException outcomeUnknown(String message, SQLException cause) {
        return new OutcomeUnknownException(message + ": repeat the call with the same key", "08007", cause);
    }

    static TransactionEndedException transactionEnded(SQLException cause) {
        return new TransactionEndedException("the work ended the transaction that holds its key", "2D000", cause);
    }

    static UsageException wrongState(String message) {
        return new UsageException(message, "25000", null);
    }
}
