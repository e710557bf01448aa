package pgidempotency;

import static java.nio.charset.StandardCharsets.UTF_8;

import jakarta.servlet.ServletOutputStream;
import jakarta.servlet.WriteListener;
import jakarta.servlet.http.HttpServletResponse;
import jakarta.servlet.http.HttpServletResponseWrapper;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.OutputStreamWriter;
import java.io.PrintWriter;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.regex.Pattern;

/**
 * Holds the handler's response back until its key is settled. Status and headers go to the container's
 * response, which stays uncommitted, and are read back from there.
 *
 * <p>A flush does not commit it. So a handler that fails half way can still be given an error's status.
 */
final class BufferedResponse extends HttpServletResponseWrapper {
    private static final Pattern VALUE = Pattern.compile("[\\t\\x20-\\x7E\\x80-\\xFF]*");

    private final HttpServletResponse container;
    private final Map<String, List<String>> outerHeaders;
    private final Output output = new Output();
    private ByteArrayOutputStream buffer = new ByteArrayOutputStream();
    private int limit = Integer.MAX_VALUE;
    private boolean streamsPastLimit;
    private PrintWriter writer;
    private String writerCharset;

    /** Set once status and headers are final. */
    private Reply answer;
    private boolean closed;
    private boolean overflowed;
    private boolean isError;
    private String errorMessage;

    BufferedResponse(HttpServletResponse response) {
        super(response);
        container = response;
        outerHeaders = headers();
    }

    /** Past {@code bytes}, the body is either dropped, or sent on as it comes. */
    void limitTo(int bytes, boolean stream) {
        limit = bytes;
        streamsPastLimit = stream;
    }

    boolean hasOverflowed() {
        return overflowed;
    }

    /** The handler has returned. Gives its response, with only the headers that it set or changed. */
    Reply finish() throws IOException {
        output.close();
        answer.headers().forEach((name, values) -> {
            if (!Headers.isName(name) || !values.stream().allMatch(VALUE.asMatchPredicate())) {
                throw new IllegalStateException("the handler set a header that cannot be sent");
            }
        });
        return new Reply(answer.status(), answer.headers(), buffer.toByteArray());
    }

    /** Sends the handler's own response. The container's error page cannot be stored, so a replay would lack it. */
    void sendAnswer(Reply reply, boolean stored) throws IOException {
        if (isError && !stored) {
            prepare(reply);
            container.sendError(reply.status(), errorMessage);
        } else if (!overflowed) {
            send(reply);
        }
    }

    void send(Reply reply) throws IOException {
        if (container.isCommitted()) {
            throw new IOException("the response has been sent in part, and its request has failed");
        }
        prepare(reply);
        container.setContentLength(reply.body().length);
        container.getOutputStream().write(reply.body());
    }

    /** Takes back all that the handler has set, before its exception goes to the container. */
    void discard() {
        if (!container.isCommitted()) {
            prepare(new Reply(SC_INTERNAL_SERVER_ERROR, Map.of(), null));
        }
    }

    @Override
    public ServletOutputStream getOutputStream() {
        return output;
    }

    @Override
    public PrintWriter getWriter() throws IOException {
        if (writer == null) {
            writerCharset = getCharacterEncoding();
            setCharacterEncoding(writerCharset);
            writer = new PrintWriter(new OutputStreamWriter(output, writerCharset));
        }
        return writer;
    }

    /** Containers make this header of the locale only when they commit. */
    @Override
    public void setLocale(Locale locale) {
        super.setLocale(locale);
        if (locale != null) {
            setHeader("Content-Language", locale.toLanguageTag());
        }
    }

    @Override
    public void flushBuffer() {
        if (writer != null) {
            writer.flush();
        }
    }

    @Override
    public boolean isCommitted() {
        return answer != null;
    }

    @Override
    public void resetBuffer() {
        flushBuffer();
        if (isCommitted()) {
            throw new IllegalStateException("the response has been committed");
        }
        buffer.reset();
    }

    @Override
    public void reset() {
        resetBuffer();
        writer = null;
        writerCharset = null;
        prepare(new Reply(SC_OK, Map.of(), null));
    }

    @Override
    public void sendError(int status) throws IOException {
        sendError(status, null);
    }

    @Override
    public void sendError(int status, String message) throws IOException {
        resetBuffer();
        setStatus(status);
        setContentType("application/problem+json");
        output.write(("{\"type\":\"about:blank\",\"status\":" + status + "}").getBytes(UTF_8));
        isError = true;
        errorMessage = message;
        output.close();
    }

    @Override
    public void sendRedirect(String location) throws IOException {
        sendRedirect(location, SC_FOUND, true);
    }

    /** As in Servlet 6.1, whose wrapper would pass this on to the container. */
    public void sendRedirect(String location, int status) throws IOException {
        sendRedirect(location, status, true);
    }

    /** As in Servlet 6.1. */
    public void sendRedirect(String location, boolean clearBuffer) throws IOException {
        sendRedirect(location, SC_FOUND, clearBuffer);
    }

    /** As in Servlet 6.1. */
    public void sendRedirect(String location, int status, boolean clearBuffer) throws IOException {
        if (clearBuffer || isCommitted()) {
            resetBuffer();
        }
        setStatus(status);
        setHeader("Location", location);
        output.close();
    }

    private Map<String, List<String>> headers() {
        Map<String, List<String>> headers = Reply.noHeaders();
        container.getHeaderNames().forEach(name -> headers.put(name, new ArrayList<>(container.getHeaders(name))));
        if (container.getContentType() != null) {
            headers.put("Content-Type", List.of(container.getContentType()));
        }
        headers.remove("Content-Length");
        return headers;
    }

    /** Makes status and headers final. */
    private void freeze() {
        if (answer != null) {
            return;
        }
        if (writerCharset != null && !isError) {
            container.setCharacterEncoding(writerCharset);
        }
        Map<String, List<String>> own = headers();
        own.entrySet().removeIf(header -> header.getValue().equals(outerHeaders.get(header.getKey())));
        answer = new Reply(container.getStatus(), own, null);
    }

    private void prepare(Reply reply) {
        Map<String, List<String>> headers = Reply.noHeaders();
        headers.putAll(outerHeaders);
        headers.putAll(reply.headers());
        container.reset();
        container.setStatus(reply.status());
        headers.forEach((name, values) -> {
            for (int i = 0; i < values.size(); i++) {
                // Some containers keep a few headers, such as Date, through a reset.
                if (i == 0) {
                    container.setHeader(name, values.get(i));
                } else {
                    container.addHeader(name, values.get(i));
                }
            }
        });
    }

    private final class Output extends ServletOutputStream {
        private boolean callerGone;

        @Override
        public void write(int value) {
            write(new byte[] {(byte) value}, 0, 1);
        }

        @Override
        public void write(byte[] bytes, int offset, int length) {
            if (closed) {
                return;
            }
            if (!overflowed && length > limit - buffer.size()) {
                overflowed = true;
                freeze();
                if (streamsPastLimit) {
                    prepare(answer);
                    pass(buffer.toByteArray(), 0, buffer.size());
                }
                buffer = new ByteArrayOutputStream();
            }
            if (!overflowed) {
                buffer.write(bytes, offset, length);
            } else if (streamsPastLimit) {
                pass(bytes, offset, length);
            }
        }

        @Override
        public void close() {
            flushBuffer();
            freeze();
            closed = true;
        }

        @Override
        public boolean isReady() {
            return true;
        }

        @Override
        public void setWriteListener(WriteListener listener) {
            throw BufferedRequest.notAsync();
        }

        /** A caller that hangs up does not stop the handler, whose key must still be finished. */
        private void pass(byte[] bytes, int offset, int length) {
            try {
                if (!callerGone) {
                    container.getOutputStream().write(bytes, offset, length);
                    container.flushBuffer();
                }
            } catch (IOException hungUp) {
                callerGone = true;
            }
        }
    }
}
