package pgidempotency;

import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.Future;
import java.util.concurrent.locks.Lock;
import java.util.concurrent.locks.ReentrantLock;

/** Runs actions on another thread when the time is up, unless it has been stopped. */
final class Deadline {
    private final Lock lock = new ReentrantLock();
    private final List<Runnable> actions = new ArrayList<>();
    private final Future<?> timer;
    private boolean stopped;
    private volatile boolean expired;

    Deadline(Duration timeout) {
        timer = Background.after(timeout, this::expire);
    }

    boolean isExpired() {
        return expired;
    }

    /** Runs the action at once if the time is up already. */
    void onExpiry(Runnable action) {
        lock.lock();
        try {
            if (expired) {
                action.run();
            } else {
                actions.add(action);
            }
        } finally {
            lock.unlock();
        }
    }

    /** Says whether this came in time. No action runs after it returns. */
    boolean stop() {
        timer.cancel(false);
        lock.lock();
        stopped = true;
        lock.unlock();
        return !expired;
    }

    private void expire() {
        lock.lock();
        try {
            if (!stopped) {
                expired = true;
                actions.forEach(Runnable::run);
            }
        } finally {
            lock.unlock();
        }
    }
}
