import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static pgidempotency.Idempotency.outside;

import java.io.IOException;
import java.sql.SQLException;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Callable;
import javax.persistence.Entity;
import javax.persistence.EntityManagerFactory;
import javax.persistence.Id;
import javax.persistence.Table;
import javax.sql.DataSource;
import org.aopalliance.intercept.MethodInterceptor;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;
import org.springframework.aop.framework.ProxyFactory;
import org.springframework.dao.DataAccessException;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.jdbc.datasource.DataSourceTransactionManager;
import org.springframework.jdbc.datasource.TransactionAwareDataSourceProxy;
import org.springframework.orm.jpa.DefaultJpaDialect;
import org.springframework.orm.jpa.EntityManagerHolder;
import org.springframework.orm.jpa.JpaTransactionManager;
import org.springframework.orm.jpa.LocalContainerEntityManagerFactoryBean;
import org.springframework.orm.jpa.SharedEntityManagerCreator;
import org.springframework.orm.jpa.vendor.HibernateJpaVendorAdapter;
import org.springframework.transaction.IllegalTransactionStateException;
import org.springframework.transaction.PlatformTransactionManager;
import org.springframework.transaction.TransactionException;
import org.springframework.transaction.annotation.AnnotationTransactionAttributeSource;
import org.springframework.transaction.annotation.Transactional;
import org.springframework.transaction.interceptor.TransactionInterceptor;
import org.springframework.transaction.support.TransactionSynchronizationAdapter;
import org.springframework.transaction.support.TransactionSynchronizationManager;
import pgidempotency.IdempotencyClient;
import pgidempotency.Isolation;
import pgidempotency.JoiningDataSource;
import pgidempotency.Outcome;
import pgidempotency.OutcomeUnknownException;
import pgidempotency.Request;
import pgidempotency.Response;
import pgidempotency.UsageException;

/** JdbcTemplate, @Transactional and JPA, on a pool of one connection. */
public final class SpringTest extends Fixture {
    private final JdbcTemplate jdbc = new JdbcTemplate(pool);
    private final DataSource joining = new JoiningDataSource(pool);
    private final Service service = service(new DataSourceTransactionManager(pool));
    private final List<String> heard = new ArrayList<>();

    /** Runs code in each kind of transaction. */
    public interface Service {
        /** The usual kind. */
        @Transactional(rollbackFor = Exception.class)
        <T> T required(Callable<T> code) throws Exception;

        /** One that only reads. */
        @Transactional(readOnly = true)
        <T> T readOnly(Callable<T> code) throws Exception;

        /** A strict one. */
        @Transactional(isolation = org.springframework.transaction.annotation.Isolation.SERIALIZABLE)
        <T> T serializable(Callable<T> code) throws Exception;
    }

    /** A row of the table payments. */
    @Entity
    @Table(name = "payments")
    public static class Payment {
        @Id
        private String note;
        private String key;
    }

    @ParameterizedTest
    @ValueSource(strings = {"pool", "joining", "proxy"})
    void rollsBackWithSpringsTransaction(String given) throws Exception {
        DataSource proxy = new TransactionAwareDataSourceProxy(pool);
        IdempotencyClient client =
                IdempotencyClient.of(Map.of("pool", pool, "joining", joining, "proxy", proxy).get(given));
        assertThrows(IOException.class, () -> service.required(() -> {
            assertEquals(201, client.once(request(), tx -> insert("undone")).status());
            throw new IOException();
        }));
        assertCommitted(null, null);

        assertEquals(Outcome.ACQUIRED, service.required(() -> client.once(request(), tx -> insert("paid"))).outcome());
        assertCommitted("completed", "paid");
    }

    @Test
    void undoesJdbcTemplatesWriteWhenTheWorkThrows() throws SQLException {
        assertThrows(IOException.class, () -> client.once(request(), tx -> {
            insert("paid");
            service.required(() -> insert("committed by Spring"));
            throw new IOException();
        }));
        client.once(request(), tx -> insert("paid"));
        assertCommitted("completed", "paid");
        assertEquals(Map.of(), TransactionSynchronizationManager.getResourceMap());
    }

    @Test
    void makesSavepointsOfSpringsTransactions() throws Exception {
        client.once(request(), tx -> {
            assertThrows(DataAccessException.class, () -> service.required(() -> {
                insert("undone");
                return jdbc.queryForList("SELECT 1 / 0");
            }));
            service.required(() -> client.firstTime(Request.builder("inner", key).build(), inner -> insert("a")));
            assertEquals("a", service.readOnly(
                    () -> jdbc.queryForObject("SELECT note FROM payments WHERE key = ?", String.class, key)));
            assertTrue(assertThrows(TransactionException.class, () -> service.serializable(() -> insert("undone")))
                    .getCause().getMessage().contains("isolation"));
            return insert("b");
        });
        client.once(Request.builder("strict", key).isolation(Isolation.SERIALIZABLE).build(),
                tx -> service.serializable(() -> insert("c")));
        assertCommitted("completed", "a b c");
    }

    @ParameterizedTest
    @ValueSource(strings = {"pool", "joining", "jpa"})
    void tellsListenersOnlyOfARealCommit(String kind) throws Exception {
        Service nested = service(kind.equals("jpa") ? new JpaTransactionManager(jpa(joining))
                : new DataSourceTransactionManager(kind.equals("pool") ? pool : joining));
        assertThrows(IOException.class, () -> client.once(request(), tx -> {
            client.firstTime(Request.builder("inner", key).build(), inner -> nested.required(() -> listen("a")));
            throw new IOException();
        }));
        assertEquals(List.of("a rolled back"), heard);

        client.once(request(), tx -> {
            tx.setAutoCommit(false);
            nested.required(() -> listen("b"));
            tx.rollback();
            return nested.required(() -> listen("c"));
        });
        assertEquals(List.of("a rolled back", "b rolled back", "c sees completed", "c committed"), heard);
    }

    @Test
    void tellsListenersOfACommitThatWasNotConfirmed() {
        assertThrows(OutcomeUnknownException.class, () -> client.once(request(), tx -> {
            LossySockets.loseReplyTo("COMMIT");
            return service.required(() -> listen("a"));
        }));
        assertEquals(List.of("a unknown"), heard);
    }

    @Test
    void stepsOutOfASessionThatIsOpenInView() throws Exception {
        EntityManagerFactory factory = jpa(joining);
        Service jpa = service(new JpaTransactionManager(factory));
        TransactionSynchronizationManager.bindResource(factory, new EntityManagerHolder(factory.createEntityManager()));
        try {
            assertThrows(IOException.class, () -> client.once(request(), tx -> {
                jpa.required(() -> persist(factory, "undone"));
                outside(() -> jpa.required(() -> persist(factory, "audit")));
                throw new IOException();
            }));
        } finally {
            TransactionSynchronizationManager.unbindResource(factory);
        }
        assertCommitted(null, "audit");
    }

    @Test
    void stepsOutOfSpringsTransactionToo() throws SQLException {
        assertThrows(IOException.class, () -> service.required(() -> {
            client.onceExternal(Request.builder("external", key).build(), attempt -> {
                attempt.begin();
                return service.required(() -> insert("charged"));
            });
            client.once(request(), tx -> {
                outside(() -> service.required(() -> insert("audit")));
                return insert("undone");
            });
            throw new IOException();
        }));
        assertCommitted("completed", "audit charged");
    }

    @Test
    void refusesBeginInsideATransactionOfTheWorks() {
        assertThrows(UsageException.class, () -> client.onceExternal(request(),
                attempt -> service.required(() -> pay(attempt.begin()))));
    }

    @Test
    void joinsJpaOnAJoiningDataSource() throws Exception {
        EntityManagerFactory factory = jpa(joining);
        Service jpa = service(new JpaTransactionManager(factory));
        assertThrows(IOException.class, () -> client.once(request(), tx -> jpa.required(() -> {
            persist(factory, "undone");
            outside(() -> jpa.required(() -> persist(factory, "audit")));
            throw new IOException();
        })));
        assertThrows(IOException.class, () -> client.once(request(), tx -> {
            jpa.required(() -> persist(factory, "committed by JPA"));
            throw new IOException();
        }));
        assertCommitted(null, "audit");

        client.once(request(), tx -> jpa.required(() -> persist(factory, "paid")));
        assertCommitted("completed", "audit paid");
    }

    @Test
    void neverLetsJpaCommitWithoutTheKey() throws Exception {
        EntityManagerFactory factory = jpa(pool);
        Service jpa = service(new JpaTransactionManager(factory));
        assertThrows(IllegalTransactionStateException.class,
                () -> client.once(request(), tx -> jpa.required(() -> persist(factory, "refused"))));

        assertThrows(IllegalStateException.class, () -> jpa.required(
                () -> assertThrows(IOException.class, () -> client.once(request(), tx -> {
                    persist(factory, "not yet flushed");
                    throw new IOException();
                }))));
        assertCommitted(null, null);

        JpaTransactionManager secretive = new JpaTransactionManager(factory);
        secretive.setJpaDialect(new DefaultJpaDialect());
        assertThrows(UsageException.class,
                () -> service(secretive).required(() -> client.once(request(), Fixture::mustNotRun)));

        jpa.required(() -> client.once(request(), tx -> persist(factory, "paid")));
        assertCommitted("completed", "paid");
    }

    private Response insert(String note) {
        jdbc.update("INSERT INTO payments VALUES (?, ?)", key, note);
        return Response.of(201, note);
    }

    /** The listener binds a resource for its transaction. After a commit it needs the only connection, and fails. */
    private Response listen(String name) {
        TransactionSynchronizationManager.bindResource(this, name);
        TransactionSynchronizationManager.registerSynchronization(new TransactionSynchronizationAdapter() {
            @Override
            public void suspend() {
                TransactionSynchronizationManager.unbindResource(SpringTest.this);
            }

            @Override
            public void resume() {
                TransactionSynchronizationManager.bindResource(SpringTest.this, name);
            }

            @Override
            public void afterCommit() {
                heard.add(name + " sees " + jdbc.queryForObject(
                        "SELECT max(state::text) FROM idempotency.idempotency_keys WHERE key = ?", String.class, key));
                throw new IllegalStateException();
            }

            @Override
            public void afterCompletion(int status) {
                heard.add(TransactionSynchronizationManager.unbindResource(SpringTest.this) + " "
                        + List.of("committed", "rolled back", "unknown").get(status));
            }
        });
        return Response.of(201, name);
    }

    private Response persist(EntityManagerFactory factory, String note) {
        Payment payment = new Payment();
        payment.key = key;
        payment.note = note;
        SharedEntityManagerCreator.createSharedEntityManager(factory).persist(payment);
        return Response.of(201, note);
    }

    private static Service service(PlatformTransactionManager manager) {
        MethodInterceptor runsTheCode = call -> ((Callable<?>) call.getArguments()[0]).call();
        ProxyFactory proxy = new ProxyFactory(Service.class,
                new TransactionInterceptor(manager, new AnnotationTransactionAttributeSource()));
        proxy.addAdvice(runsTheCode);
        return (Service) proxy.getProxy();
    }

    private static EntityManagerFactory jpa(DataSource dataSource) {
        LocalContainerEntityManagerFactoryBean bean = new LocalContainerEntityManagerFactoryBean();
        bean.setDataSource(dataSource);
        bean.setJpaVendorAdapter(new HibernateJpaVendorAdapter());
        // As Spring sets it for later releases of Hibernate.
        bean.getJpaPropertyMap().put("hibernate.connection.release_mode", "on_close");
        bean.setPackagesToScan("none");
        bean.setPersistenceUnitPostProcessors(unit -> unit.addManagedClassName(Payment.class.getName()));
        bean.afterPropertiesSet();
        return bean.getObject();
    }
}
