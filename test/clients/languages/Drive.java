import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedReader;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.InputStreamReader;
import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.PreparedStatement;
import java.sql.SQLException;
import java.util.HexFormat;
import java.util.stream.IntStream;
import pgidempotency.Answer;
import pgidempotency.IdempotencyClient;
import pgidempotency.Request;
import pgidempotency.Response;

/** The jar, as Drivers.pm drives it. */
final class Drive {
    private static final String OPERATION = "POST /payments";
    private static final String RESULT = "{\"amount\": 149.99, \"note\": \"caf\u00e9\"}";

    private Drive() {
    }

    private static byte[] pay(Connection db, String key) throws SQLException {
        try (PreparedStatement insert = db.prepareStatement("INSERT INTO payments (tag) VALUES (?)")) {
            insert.setString(1, key);
            insert.execute();
        }
        ByteArrayOutputStream body = new ByteArrayOutputStream();
        body.writeBytes("\\x41\\\\".getBytes(UTF_8));
        IntStream.range(0, 256).forEach(body::write);
        return body.toByteArray();
    }

    private static String send(Connection db, String call, String key, String payload) throws SQLException {
        IdempotencyClient client = IdempotencyClient.of(db);
        Request request = Request.builder("shop", key).operation(OPERATION).payload(payload).build();
        Answer answer = switch (call) {
            case "once" -> client.once(request, tx -> Response.of(201, pay(tx, key)).withResult(RESULT));
            case "fail" -> client.once(request, tx -> Response.of(402, pay(tx, key)).withResult(RESULT).asFailure());
            case "external" -> client.onceExternal(request, it -> Response.of(201, it.derivedKey().toString()));
            default -> client.run(request, "pay");
        };
        return answer.outcome() + "\t" + answer.status() + "\t" + HexFormat.of().formatHex(answer.body())
                + "\t" + answer.result() + "\t" + answer.failed();
    }

    public static void main(String[] arguments) throws IOException, SQLException {
        String url = "jdbc:postgresql://127.0.0.1:" + System.getenv("PGPORT") + "/postgres";
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in, UTF_8));

        try (Connection db = DriverManager.getConnection(url, System.getenv("PGUSER"), System.getenv("PGPASSWORD"))) {
            for (String line = input.readLine(); line != null; line = input.readLine()) {
                String[] fields = line.split("\t");
                try {
                    System.out.println(send(db, fields[0], fields[1], fields[2]));
                } catch (SQLException error) {
                    System.out.println("error\t" + error.getSQLState());
                }
            }
        }
    }
}
