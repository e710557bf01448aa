package pgidempotency;

import java.util.Locale;
import java.util.Optional;
import java.util.stream.Stream;

/** What became of a request. */
public enum Outcome {
    /** The work ran in this call. */
    ACQUIRED,
    /** The work had run before, and its response is the answer. */
    REPLAY,
    /** Another call is running the work. */
    IN_PROGRESS,
    /** Another call began the work, and went silent. */
    IN_DOUBT,
    /** The key was used for another payload or operation. */
    MISMATCH,
    /** The key was used, and its response has been erased. */
    ERASED;

    static Optional<Outcome> find(String name) {
        return Stream.of(values()).filter(outcome -> outcome.toString().equals(name)).findAny();
    }

    static Outcome named(String name) throws IdempotencyException {
        return find(name).orElseThrow(() -> new IdempotencyException(
                "the server's outcome " + name + " is unknown to this release", null, null));
    }

    /** The name in SQL, such as {@code in_progress}. */
    @Override
    public String toString() {
        return name().toLowerCase(Locale.ROOT);
    }
}
