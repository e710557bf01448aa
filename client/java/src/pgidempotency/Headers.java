package pgidempotency;

import static java.util.stream.Collectors.joining;

import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.regex.Pattern;

/** HTTP headers as the server takes them. */
final class Headers {
    private static final Pattern NAME = Pattern.compile("[\\w!#$%&'*+.^`|~-]+");

    private Headers() {
    }

    static boolean isName(String name) {
        return NAME.matcher(name).matches();
    }

    /** A JSON object with names in lower case, each with a string or an array of strings. */
    static String toJson(Map<String, List<String>> headers) {
        return headers.entrySet().stream().map(header -> {
            String values = header.getValue().stream().map(Headers::quote).collect(joining(","));
            return quote(header.getKey().toLowerCase(Locale.ROOT)) + ":"
                    + (header.getValue().size() == 1 ? values : "[" + values + "]");
        }).collect(joining(",", "{", "}"));
    }

    private static String quote(String text) {
        StringBuilder json = new StringBuilder("\"");
        for (char c : text.toCharArray()) {
            if (c < ' ' || c == '"' || c == '\\') {
                json.append("\\u%04x".formatted((int) c));
            } else {
                json.append(c);
            }
        }
        return json.append('"').toString();
    }
}
