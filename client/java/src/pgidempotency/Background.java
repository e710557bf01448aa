package pgidempotency;

import static java.util.concurrent.TimeUnit.NANOSECONDS;
import static java.util.concurrent.TimeUnit.SECONDS;

import java.time.Duration;
import java.util.concurrent.Executor;
import java.util.concurrent.Future;
import java.util.concurrent.ScheduledThreadPoolExecutor;
import java.util.concurrent.SynchronousQueue;
import java.util.concurrent.ThreadPoolExecutor;

/** The threads for renewals, timeouts and purges. They end when idle, and keep no process alive. */
final class Background {
    private static final long IDLE_SECONDS = 10;

    private static final ScheduledThreadPoolExecutor TIMER = new ScheduledThreadPoolExecutor(1, Background::daemon);

    /** A task may block, so none runs on the timer's thread. */
    private static final Executor WORKERS = new ThreadPoolExecutor(
            0, Integer.MAX_VALUE, IDLE_SECONDS, SECONDS, new SynchronousQueue<>(), Background::daemon);

    static {
        TIMER.setRemoveOnCancelPolicy(true);
        TIMER.setKeepAliveTime(IDLE_SECONDS, SECONDS);
        TIMER.allowCoreThreadTimeOut(true);
    }

    private Background() {
    }

    static Future<?> after(Duration delay, Runnable task) {
        return TIMER.schedule(() -> WORKERS.execute(task), NANOSECONDS.convert(delay), NANOSECONDS);
    }

    private static Thread daemon(Runnable task) {
        Thread thread = new Thread(null, task, "pg-idempotency", 0, false);
        thread.setDaemon(true);
        return thread;
    }
}
