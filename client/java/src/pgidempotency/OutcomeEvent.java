package pgidempotency;

import java.time.Duration;

/** What a hook is told of a call. The duration includes the work's. */
public record OutcomeEvent(String scope, String key, String operation, Outcome outcome, Duration duration) {
}
