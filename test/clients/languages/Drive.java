import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.PreparedStatement;
import java.sql.SQLException;
import java.util.HexFormat;
import java.util.concurrent.CancellationException;
import java.util.stream.IntStream;

/** Sends the requests on stdin through the Java recipe.  See recipes.sh. */
final class Drive {
    private static Idempotent.Response work(Connection conn, String key, String action)
            throws SQLException {
        try (PreparedStatement insert = conn.prepareStatement("INSERT INTO charges VALUES (?)")) {
            insert.setString(1, key);
            insert.execute();
        }
        if (action.equals("throw")) {
            throw new CancellationException();
        }
        ByteArrayOutputStream body = new ByteArrayOutputStream();
        body.writeBytes("\\x41\\\\".getBytes(UTF_8));
        IntStream.range(0, 256).forEach(body::write);
        return new Idempotent.Response(201, body.toByteArray());
    }

    private static String send(Connection conn, String key, String action, String payload) {
        try {
            Idempotent.Answer answer = Idempotent.runOnce(
                conn, "shop", key, "pay", payload, () -> work(conn, key, action));
            String body = HexFormat.of().formatHex(answer.response().body());
            return String.join(" ", answer.outcome(), "" + answer.response().status(),
                body.isEmpty() ? "-" : body);
        } catch (SQLException error) {
            return "error " + error.getSQLState();
        } catch (CancellationException error) {
            return "thrown";
        }
    }

    public static void main(String[] arguments) throws IOException, SQLException {
        String url = "jdbc:postgresql://127.0.0.1:" + System.getenv("PGPORT") + "/postgres";
        try (Connection conn = DriverManager.getConnection(
                url, System.getenv("PGUSER"), System.getenv("PGPASSWORD"))) {
            for (String line : new String(System.in.readAllBytes(), UTF_8).split("\n")) {
                String[] fields = line.split("\t");
                System.out.println(send(conn, fields[0], fields[1], fields[2]));
            }
        }
    }
}
