package pgidempotency;

import static java.util.stream.Collectors.joining;

import java.io.ByteArrayInputStream;
import java.io.IOException;
import java.io.InputStream;
import java.util.Locale;
import java.util.stream.Stream;
import java.util.zip.GZIPInputStream;
import java.util.zip.InflaterInputStream;

/** The content codings that the JDK can undo: gzip and deflate. */
final class ContentCoding {
    private ContentCoding() {
    }

    static boolean isKnown(String coding) {
        return name(coding).equals("gzip") || name(coding).equals("deflate");
    }

    static boolean isIdentity(String coding) {
        return name(coding).isEmpty() || name(coding).equals("identity");
    }

    static InputStream decode(String coding, byte[] bytes) throws IOException {
        InputStream encoded = new ByteArrayInputStream(bytes);
        return name(coding).equals("gzip") ? new GZIPInputStream(encoded) : new InflaterInputStream(encoded);
    }

    /** Whether an {@code Accept-Encoding}, which may be null, names the coding with a weight above zero. */
    static boolean isAccepted(String coding, String acceptEncoding) {
        return acceptEncoding != null && Stream.of(acceptEncoding.split(",")).anyMatch(
                entry -> name(entry).equals(name(coding)) && !entry.matches("(?i).*;\\s*q\\s*=\\s*0(\\.0*)?\\s*"));
    }

    /** An {@code Accept-Encoding} without the codings that we could not undo for a retry. */
    static String onlyKnown(String acceptEncoding) {
        String known = Stream.of(acceptEncoding.split(",")).filter(entry -> isKnown(entry) || isIdentity(entry))
                .collect(joining(",")).strip();
        return known.isEmpty() ? "identity" : known;
    }

    private static String name(String entry) {
        return entry.split(";", 2)[0].strip().toLowerCase(Locale.ROOT).replace("x-gzip", "gzip");
    }
}
