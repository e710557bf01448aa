package pgidempotency;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.Objects.requireNonNullElse;

import jakarta.servlet.ServletException;
import jakarta.servlet.http.HttpServletRequest;
import jakarta.servlet.http.Part;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.InputStream;
import java.net.URLDecoder;
import java.net.URLEncoder;
import java.nio.charset.Charset;
import java.util.ArrayList;
import java.util.Collection;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.StringJoiner;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/**
 * A request's body, read within a limit. Where the container has parsed it into parameters or parts, as it
 * does for a filter that checks a form's CSRF token, it is put together again.
 *
 * @param bytes what the handler gets
 * @param content what is fingerprinted: the same, with any content coding undone
 * @param contentType that of {@code content}, or null
 * @param isUnparsedForm whether it is a form whose fields the container has not seen
 */
record RequestBody(byte[] bytes, byte[] content, String contentType, boolean isUnparsedForm) {
    private static final Pattern FORM = Pattern.compile("(?i)application/x-www-form-urlencoded\\s*(;.*)?");
    private static final Pattern WORD_START = Pattern.compile("\\b[a-z]");
    private static final Pattern UPLOAD =
            Pattern.compile("(?i)multipart/.*;\\s*boundary=(?:\"([^\"]+)\"|([^\\s;]+)).*");

    static RequestBody read(HttpServletRequest request, int limit)
            throws IOException, ServletException, Problem.Refusal {
        String type = request.getContentType();
        String coding = requireNonNullElse(request.getHeader("Content-Encoding"), "");
        long declared = request.getContentLengthLong();
        enforce(limit, declared);

        Matcher upload = UPLOAD.matcher(requireNonNullElse(type, ""));
        Collection<Part> parts = upload.matches() && ContentCoding.isIdentity(coding) ? partsOf(request) : null;
        if (parts != null) {
            byte[] bytes = joinParts(parts, requireNonNullElse(upload.group(1), upload.group(2)), limit);
            return new RequestBody(bytes, bytes, type, false);
        }

        boolean isForm = type != null && FORM.matcher(type).matches();
        boolean drained = request.getHeader("Transfer-Encoding") != null && request.getInputStream().isFinished();
        byte[] bytes = readWithin(limit, request.getInputStream());
        if (drained || bytes.length < declared) {
            if (!isForm || bytes.length > 0) {
                throw new ServletException("the request's body has been read already: put IdempotencyFilter before"
                        + " the filter that reads it");
            }
            bytes = joinForm(request);
            enforce(limit, bytes.length);
            return new RequestBody(bytes, bytes, type, false);
        }

        if (ContentCoding.isIdentity(coding)) {
            return new RequestBody(bytes, bytes, type, isForm && request.getMethod().equals("POST"));
        }
        byte[] decoded = decode(coding, bytes, limit);
        return new RequestBody(bytes, requireNonNullElse(decoded, bytes), decoded == null ? null : type, false);
    }

    /** As containers do, this passes over a pair with a broken escape. */
    static Map<String, List<String>> parseForm(String text, Charset charset) {
        Map<String, List<String>> fields = new LinkedHashMap<>();
        for (String pair : text.split("&")) {
            String[] halves = pair.split("=", 2);
            try {
                String value = halves.length == 1 ? "" : URLDecoder.decode(halves[1], charset);
                if (!halves[0].isEmpty()) {
                    fields.computeIfAbsent(URLDecoder.decode(halves[0], charset), name -> new ArrayList<>()).add(value);
                }
            } catch (IllegalArgumentException broken) {
                continue;
            }
        }
        return fields;
    }

    /** Null if the servlet takes no uploads. Otherwise the container must parse them, or the handler gets no parts. */
    private static Collection<Part> partsOf(HttpServletRequest request) throws IOException, ServletException {
        try {
            return request.getParts();
        } catch (IllegalStateException error) {
            // With a cause, it is about an upload past the container's limits.
            if (error.getCause() != null) {
                throw error;
            }
            return null;
        }
    }

    private static byte[] joinParts(Collection<Part> parts, String boundary, int limit)
            throws IOException, Problem.Refusal {
        ByteArrayOutputStream body = new ByteArrayOutputStream();
        for (Part part : parts) {
            StringBuilder head = new StringBuilder("--" + boundary + "\r\n");
            for (String name : part.getHeaderNames()) {
                // A container may have changed the name's case, so it gets the usual one.
                String usual = WORD_START.matcher(name).replaceAll(start -> start.group().toUpperCase(Locale.ROOT));
                part.getHeaders(name).forEach(value -> head.append(usual).append(": ").append(value).append("\r\n"));
            }
            body.writeBytes((head + "\r\n").getBytes(UTF_8));
            enforce(limit, body.size() + part.getSize());
            try (InputStream content = part.getInputStream()) {
                content.transferTo(body);
            }
            body.writeBytes("\r\n".getBytes(UTF_8));
        }
        body.writeBytes(("--" + boundary + "--\r\n").getBytes(UTF_8));
        return body.toByteArray();
    }

    /** A name's values from the query come before those from the body. */
    private static byte[] joinForm(HttpServletRequest request) {
        Map<String, List<String>> query = parseForm(requireNonNullElse(request.getQueryString(), ""), UTF_8);
        Charset charset = Charset.forName(requireNonNullElse(request.getCharacterEncoding(), "ISO-8859-1"));
        StringJoiner form = new StringJoiner("&");
        request.getParameterMap().forEach((name, values) -> {
            for (int i = query.getOrDefault(name, List.of()).size(); i < values.length; i++) {
                form.add(URLEncoder.encode(name, charset) + "=" + URLEncoder.encode(values[i], charset));
            }
        });
        return form.toString().getBytes(UTF_8);
    }

    /** Null if it does not decode. */
    private static byte[] decode(String coding, byte[] bytes, int limit) throws Problem.Refusal {
        if (!ContentCoding.isKnown(coding)) {
            return null;
        }
        try (InputStream decoded = ContentCoding.decode(coding, bytes)) {
            return readWithin(limit, decoded);
        } catch (IOException malformed) {
            return null;
        }
    }

    private static byte[] readWithin(int limit, InputStream stream) throws IOException, Problem.Refusal {
        byte[] bytes = stream.readNBytes(limit);
        enforce(limit, stream.read() == -1 ? bytes.length : limit + 1L);
        return bytes;
    }

    private static void enforce(int limit, long size) throws Problem.Refusal {
        if (size > limit) {
            throw Problem.BODY_TOO_LARGE.because(null);
        }
    }
}
