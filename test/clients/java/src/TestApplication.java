import static org.junit.jupiter.api.Assertions.assertThrows;

import com.zaxxer.hikari.HikariDataSource;
import jakarta.servlet.Filter;
import jakarta.servlet.MultipartConfigElement;
import jakarta.servlet.http.HttpServlet;
import jakarta.servlet.http.HttpServletRequest;
import jakarta.servlet.http.HttpServletResponse;
import java.io.IOException;
import java.nio.file.Files;
import java.time.Duration;
import java.util.HashMap;
import java.util.Map;
import java.util.function.Function;
import java.util.logging.Level;
import java.util.logging.Logger;
import javax.sql.DataSource;
import org.apache.catalina.Context;
import org.apache.catalina.LifecycleException;
import org.apache.catalina.Wrapper;
import org.apache.catalina.startup.Tomcat;
import org.apache.tomcat.util.descriptor.web.FilterDef;
import org.apache.tomcat.util.descriptor.web.FilterMap;
import org.postgresql.ds.PGSimpleDataSource;
import pgidempotency.IdempotencyClient;
import pgidempotency.IdempotencyFilter;
import pgidempotency.JoiningDataSource;
import pgidempotency.Mode;

/** The test application of test/clients/http/README.md, on embedded Tomcat. */
final class TestApplication {
    private static final Logger TOMCAT = Logger.getLogger("org.apache");
    private static final Duration SECOND = Duration.ofSeconds(1);

    private TestApplication() {
    }

    /** Connects as libpq's variables say. The driver has no Unix sockets, so those mean the loopback address. */
    static PGSimpleDataSource server() {
        Map<String, String> variables = System.getenv();
        String host = variables.getOrDefault("PGHOST", "/");
        PGSimpleDataSource server = new PGSimpleDataSource();
        server.setUrl("jdbc:postgresql://" + (host.startsWith("/") ? "127.0.0.1" : host) + ":" + variables.get("PGPORT")
                + "/" + variables.getOrDefault("PGDATABASE", "postgres"));
        server.setUser(variables.get("PGUSER"));
        server.setPassword(variables.get("PGPASSWORD"));
        return server;
    }

    /** A Tomcat on a free port, not yet started. */
    static Tomcat tomcat() throws IOException {
        TOMCAT.setLevel(Level.WARNING);
        Tomcat tomcat = new Tomcat();
        tomcat.setBaseDir(Files.createTempDirectory("tomcat").toString());
        tomcat.setPort(0);
        tomcat.getConnector().setProperty("address", "127.0.0.1");
        tomcat.getConnector().setProperty("maxSwallowSize", "-1");
        return tomcat;
    }

    static void addFilter(Context context, String path, Filter filter) {
        FilterDef definition = new FilterDef();
        definition.setFilterName("filter " + context.findFilterDefs().length);
        definition.setFilter(filter);
        context.addFilterDef(definition);
        FilterMap mapping = new FilterMap();
        mapping.setFilterName(definition.getFilterName());
        mapping.addURLPattern(path);
        context.addFilterMap(mapping);
    }

    public static void main(String[] arguments) throws IOException, LifecycleException {
        PGSimpleDataSource server = server();
        server.setPrepareThreshold(0);
        HikariDataSource hikari = new HikariDataSource();
        hikari.setDataSource(server);
        hikari.setMaximumPoolSize(4);
        boolean spring = arguments[0].equals("spring");
        DataSource pool = spring ? hikari : new JoiningDataSource(hikari);
        if (!spring) {
            assertThrows(IllegalArgumentException.class, () -> routes(hikari).get("/transaction").build(),
                    "nothing would join a bare pool");
        }

        Tomcat tomcat = tomcat();
        Context context = tomcat.addContext("", null);
        HttpServlet handler = new TestHandler(pool, server, spring);
        Tomcat.addServlet(context, "handler", handler).addMapping("/*");
        Wrapper uploads = Tomcat.addServlet(context, "uploads", handler);
        uploads.setMultipartConfigElement(new MultipartConfigElement(""));
        uploads.addMapping("/parsed");

        addFilter(context, "/*", (request, response, chain) -> {
            String outer = ((HttpServletRequest) request).getHeader("Test-Outer");
            if (outer != null) {
                ((HttpServletResponse) response).setHeader("Test-Outer", outer);
            }
            chain.doFilter(request, response);
        });
        addFilter(context, "/parsed", (request, response, chain) -> {
            request.getParameterMap();
            chain.doFilter(request, response);
        });
        routes(pool).forEach((path, route) -> addFilter(context, path, route.build()));

        tomcat.start();
        System.out.println("Listening on http://127.0.0.1:" + tomcat.getConnector().getLocalPort());
        tomcat.getServer().await();
    }

    private static Map<String, IdempotencyFilter.Builder> routes(DataSource pool) {
        IdempotencyClient client = IdempotencyClient.of(pool)
                .withHook(event -> System.out.println(event.key() + " " + event.outcome()));
        Function<Mode, IdempotencyFilter.Builder> in = mode -> IdempotencyFilter
                .builder(client, mode, request -> request.getHeader("Client-Id")).poolTimeout(Duration.ofSeconds(2));

        Map<String, IdempotencyFilter.Builder> routes = new HashMap<>();
        routes.put("/transaction", in.apply(Mode.TRANSACTION));
        routes.put("/external", in.apply(Mode.EXTERNAL));
        routes.put("/optional", in.apply(Mode.TRANSACTION).required(false));
        routes.put("/named", in.apply(Mode.TRANSACTION).operation("pay").ignore("/meta/sent").bodyLimitBytes(1000)
                .documentationUrl("https://example.com/keys"));
        routes.put("/header", in.apply(Mode.TRANSACTION).header("X-Request-Key"));
        routes.put("/parsed", in.apply(Mode.TRANSACTION));
        routes.put("/json/transaction", in.apply(Mode.TRANSACTION));
        routes.put("/json/external", in.apply(Mode.EXTERNAL));
        routes.put("/lease", in.apply(Mode.EXTERNAL).lease(SECOND));
        routes.put("/takeover", in.apply(Mode.EXTERNAL).lease(SECOND).takeover(true));
        routes.put("/timeout/transaction", in.apply(Mode.TRANSACTION).timeout(SECOND));
        routes.put("/timeout/external", in.apply(Mode.EXTERNAL).timeout(SECOND).lease(SECOND));
        return routes;
    }
}
