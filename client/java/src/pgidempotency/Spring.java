package pgidempotency;

import static java.lang.System.Logger.Level.ERROR;
import static org.springframework.transaction.support.TransactionSynchronizationManager.bindResource;
import static org.springframework.transaction.support.TransactionSynchronizationManager.clearSynchronization;
import static org.springframework.transaction.support.TransactionSynchronizationManager.getResourceMap;
import static org.springframework.transaction.support.TransactionSynchronizationManager.getSynchronizations;
import static org.springframework.transaction.support.TransactionSynchronizationManager.initSynchronization;
import static org.springframework.transaction.support.TransactionSynchronizationManager.isActualTransactionActive;
import static org.springframework.transaction.support.TransactionSynchronizationManager.isSynchronizationActive;
import static org.springframework.transaction.support.TransactionSynchronizationManager.registerSynchronization;
import static org.springframework.transaction.support.TransactionSynchronizationManager.setActualTransactionActive;
import static org.springframework.transaction.support.TransactionSynchronizationManager.unbindResource;
import static org.springframework.transaction.support.TransactionSynchronizationManager.unbindResourceIfPossible;

import java.sql.Connection;
import java.sql.SQLException;
import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.function.Consumer;
import java.util.stream.Stream;
import javax.sql.DataSource;
import org.springframework.jdbc.datasource.ConnectionHolder;
import org.springframework.jdbc.datasource.SingleConnectionDataSource;
import org.springframework.jdbc.datasource.TransactionAwareDataSourceProxy;
import org.springframework.transaction.support.TransactionSynchronization;
import pgidempotency.Listeners.Fate;

/** The adapter to Spring's transactions, which are resources bound to a thread. */
final class Spring {
    private Spring() {
    }

    /** Spring binds a transaction to the target of this proxy, and not to the proxy. */
    static DataSource target(DataSource dataSource) {
        return dataSource instanceof TransactionAwareDataSourceProxy proxy ? proxy.getTargetDataSource() : dataSource;
    }

    /** Such a data source is no pool: another thread would get the caller's connection from it. */
    static boolean isOneConnection(DataSource dataSource) {
        return dataSource instanceof SingleConnectionDataSource;
    }

    /** The connection of the transaction that Spring has open on this thread and pool, or null. */
    static Connection currentTransaction(DataSource pool) throws SQLException {
        if (!isActualTransactionActive()) {
            return null;
        }
        for (Map.Entry<Object, Object> bound : getResourceMap().entrySet()) {
            if (isFor(pool, bound.getKey()) && bound.getValue() instanceof ConnectionHolder holder
                    && (holder.isSynchronizedWithTransaction() || !(holder instanceof Lent))
                    && holder.getConnectionHandle() != null && !holder.getConnection().getAutoCommit()) {
                return holder.getConnection();
            }
        }
        return null;
    }

    /** Whether an ORM has a transaction open whose connection Spring does not know, as with JPA's default dialect. */
    static boolean hidesTransaction() {
        Collection<Object> bound = isActualTransactionActive() ? getResourceMap().values() : List.of();
        return bound.stream().anyMatch(Spring::isOrm)
                && bound.stream().noneMatch(each -> each instanceof ConnectionHolder && !(each instanceof Lent));
    }

    /**
     * Makes Spring use the guard for this pool, and returns what undoes that. Spring is told of a
     * connection and not of a transaction, so it begins its own, which the guard makes a savepoint.
     * Unless the kind is WORK, what Spring has open is suspended, as for REQUIRES_NEW.
     */
    static Runnable bind(DataSource pool, Guard guard, Context.Kind kind) throws SQLException {
        boolean springs = hasTransaction(pool);
        if (springs && kind == Context.Kind.WORK) {
            return () -> { };
        }
        Runnable resume = springs ? suspend() : () -> { };
        // An ORM's session may outlive its transactions and keep their connection, as with open-in-view.
        boolean hidesOrm = springs || kind == Context.Kind.OUTSIDE;
        Map<Object, Object> hidden = new HashMap<>(getResourceMap());
        hidden.entrySet().removeIf(bound -> !isFor(pool, bound.getKey()) && !(hidesOrm && isOrm(bound.getValue())));
        hidden.keySet().forEach(key -> unbindResource(key));
        bindResource(pool, new Lent(guard.lend()));
        guard.beforeEachCommit(() -> defer(pool, guard.listeners()));

        return () -> {
            unbindResourceIfPossible(pool);
            hidden.forEach((key, value) -> {
                unbindResourceIfPossible(key);
                bindResource(key, value);
            });
            resume.run();
        };
    }

    /**
     * A savepoint of ours has been rolled back. An ORM's session in the surrounding transaction knows
     * nothing of that, and would flush the work's entities without their key, so that must not commit.
     */
    static void forbidCommitOfOrmSession() {
        if (isActualTransactionActive() && isSynchronizationActive()
                && getResourceMap().values().stream().anyMatch(Spring::isOrm)) {
            registerSynchronization(new Veto());
        }
    }

    private static boolean hasTransaction(DataSource pool) throws SQLException {
        return currentTransaction(pool) != null || hidesTransaction();
    }

    /** Spring is about to take the release of a savepoint for a commit, and to tell its synchronizations so. */
    private static void defer(DataSource pool, Listeners listeners) throws SQLException {
        if (isSynchronizationActive() && hasTransaction(pool)) {
            List<TransactionSynchronization> all = getSynchronizations().stream()
                    .flatMap(each -> each instanceof Deferred earlier ? earlier.all.stream() : Stream.of(each))
                    .toList();
            clearSynchronization();
            initSynchronization();
            registerSynchronization(new Deferred(all, listeners));
        }
    }

    private static Runnable suspend() {
        boolean synchronizing = isSynchronizationActive();
        List<TransactionSynchronization> suspended = synchronizing ? getSynchronizations() : List.of();
        suspended.forEach(TransactionSynchronization::suspend);
        if (synchronizing) {
            clearSynchronization();
        }
        setActualTransactionActive(false);

        return () -> {
            setActualTransactionActive(true);
            if (synchronizing) {
                initSynchronization();
            }
            for (TransactionSynchronization each : suspended) {
                each.resume();
                registerSynchronization(each);
            }
        };
    }

    private static boolean isFor(DataSource pool, Object key) {
        return key instanceof DataSource dataSource && Database.poolOf(dataSource) == pool;
    }

    /** Whether it holds a session of JPA or Hibernate. Their library may be absent, so the package tells. */
    private static boolean isOrm(Object resource) {
        return resource.getClass().getName().startsWith("org.springframework.orm.");
    }

    /** A holder that we have bound. */
    private static final class Lent extends ConnectionHolder {
        Lent(Connection connection) {
            super(connection);
        }
    }

    /** Passes everything on at once, except the news of a commit. */
    private record Deferred(List<TransactionSynchronization> all, Listeners listeners)
            implements TransactionSynchronization {
        @Override
        public void suspend() {
            all.forEach(TransactionSynchronization::suspend);
        }

        @Override
        public void resume() {
            all.forEach(TransactionSynchronization::resume);
        }

        @Override
        public void flush() {
            all.forEach(TransactionSynchronization::flush);
        }

        @Override
        public void beforeCommit(boolean readOnly) {
            all.forEach(each -> each.beforeCommit(readOnly));
        }

        @Override
        public void beforeCompletion() {
            tellEach(TransactionSynchronization::beforeCompletion);
        }

        @Override
        public void afterCommit() {
        }

        @Override
        public void afterCompletion(int status) {
            if (status == STATUS_COMMITTED) {
                // The work's next transaction must not find what these have bound to the thread.
                tellEach(TransactionSynchronization::suspend);
                listeners.add(this::complete);
            } else {
                tellEach(each -> each.afterCompletion(status));
            }
        }

        private void complete(Fate fate) {
            tellEach(TransactionSynchronization::resume);
            if (fate == Fate.COMMITTED) {
                tellEach(TransactionSynchronization::afterCommit);
            }
            int status = switch (fate) {
                case COMMITTED -> STATUS_COMMITTED;
                case ROLLED_BACK -> STATUS_ROLLED_BACK;
                case UNKNOWN -> STATUS_UNKNOWN;
            };
            tellEach(each -> each.afterCompletion(status));
        }

        /** What has been committed stands, so a listener's failure is not the call's. */
        private void tellEach(Consumer<TransactionSynchronization> news) {
            for (TransactionSynchronization each : all) {
                try {
                    news.accept(each);
                } catch (RuntimeException error) {
                    Errors.LOG.log(ERROR, "a listener of a transaction failed", error);
                }
            }
        }
    }

    /** The empty methods have no defaults before Spring 5. */
    private static final class Veto implements TransactionSynchronization {
        @Override
        public void beforeCommit(boolean readOnly) {
            // Spring would take a TransactionException to mean that the rollback has happened already.
            throw new IllegalStateException("idempotent work failed in this transaction, and the ORM's session"
                    + " may still hold its changes: let the exception end the transaction");
        }

        @Override
        public void suspend() {
        }

        @Override
        public void resume() {
        }

        @Override
        public void flush() {
        }

        @Override
        public void beforeCompletion() {
        }

        @Override
        public void afterCommit() {
        }

        @Override
        public void afterCompletion(int status) {
        }
    }
}
