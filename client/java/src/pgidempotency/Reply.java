package pgidempotency;

import java.io.IOException;
import java.io.InputStream;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.regex.Pattern;

/**
 * An HTTP response.
 *
 * @param headers those that go over the headers of outer filters
 */
record Reply(int status, Map<String, List<String>> headers, byte[] body) {
    /** What {@link #read} needs of an {@code http_answer}. The server takes the JSON apart, so we need no parser. */
    static final String COLUMNS = "status, body, ARRAY(SELECT ARRAY[header.key, line]"
            + " FROM pg_catalog.jsonb_each(headers) header,"
            + " pg_catalog.jsonb_array_elements_text('[]'::jsonb || header.value) line) AS header_lines";

    private static final List<Integer> SEND_AGAIN = List.of(307, 308);
    private static final Pattern ORIGIN_OR_QUERY = Pattern.compile("^(https?:)?//[^/]*|[?#].*");

    static Map<String, List<String>> noHeaders() {
        return new TreeMap<>(String.CASE_INSENSITIVE_ORDER);
    }

    static Reply read(ResultSet row) throws SQLException {
        Map<String, List<String>> headers = noHeaders();
        for (Object element : (Object[]) row.getArray("header_lines").getArray()) {
            String[] line = (String[]) element;
            headers.computeIfAbsent(line[0], name -> new ArrayList<>()).add(line[1]);
        }
        return new Reply(row.getInt("status"), headers, row.getBytes("body"));
    }

    /**
     * Whether it asks for the request again, with a trailing slash added or taken away. A filter cannot see if a
     * route has matched, but this is how a router says that none has.
     */
    boolean onlyMovesSlashOf(String path) {
        return SEND_AGAIN.contains(status) && headers.getOrDefault("location", List.of()).stream()
                .map(location -> ORIGIN_OR_QUERY.matcher(location).replaceAll(""))
                .anyMatch(other -> other.equals(path + "/") || path.equals(other + "/"));
    }

    /** This replay, decoded if the retry does not accept the coding that it was stored in. */
    Reply acceptableTo(String acceptEncoding) {
        String coding = String.join(",", headers.getOrDefault("content-encoding", List.of()));
        if (!ContentCoding.isKnown(coding) || ContentCoding.isAccepted(coding, acceptEncoding)) {
            return this;
        }
        try (InputStream decoded = ContentCoding.decode(coding, body)) {
            Map<String, List<String>> plain = noHeaders();
            plain.putAll(headers);
            plain.remove("content-encoding");
            return new Reply(status, plain, decoded.readAllBytes());
        } catch (IOException mislabelled) {
            return this;
        }
    }
}
