package pgidempotency;

import static java.nio.charset.StandardCharsets.ISO_8859_1;
import static java.util.Objects.requireNonNullElse;

import jakarta.servlet.AsyncContext;
import jakarta.servlet.ReadListener;
import jakarta.servlet.ServletInputStream;
import jakarta.servlet.ServletRequest;
import jakarta.servlet.ServletResponse;
import jakarta.servlet.http.HttpServletRequest;
import jakarta.servlet.http.HttpServletRequestWrapper;
import java.io.BufferedReader;
import java.io.ByteArrayInputStream;
import java.io.InputStreamReader;
import java.io.UnsupportedEncodingException;
import java.nio.charset.Charset;
import java.util.Collections;
import java.util.Enumeration;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.stream.Stream;

/** A request whose body has been read for its fingerprint, and that gives it to the handler again. */
final class BufferedRequest extends HttpServletRequestWrapper {
    private final RequestBody body;
    private final ServletInputStream stream;
    private BufferedReader reader;
    private Map<String, List<String>> form;

    BufferedRequest(HttpServletRequest request, RequestBody body) {
        super(request);
        this.body = body;
        stream = new Input(new ByteArrayInputStream(body.bytes()));
    }

    /** An asynchronous handler would go on after the key's transaction has ended. */
    static IllegalStateException notAsync() {
        return new IllegalStateException("a route behind IdempotencyFilter must answer on the request's own thread");
    }

    @Override
    public ServletInputStream getInputStream() {
        return stream;
    }

    @Override
    public BufferedReader getReader() throws UnsupportedEncodingException {
        if (reader == null) {
            reader = new BufferedReader(
                    new InputStreamReader(stream, requireNonNullElse(getCharacterEncoding(), ISO_8859_1.name())));
        }
        return reader;
    }

    @Override
    public String getHeader(String name) {
        String value = super.getHeader(name);
        return value != null && isAcceptEncoding(name) ? ContentCoding.onlyKnown(value) : value;
    }

    @Override
    public Enumeration<String> getHeaders(String name) {
        return !isAcceptEncoding(name) ? super.getHeaders(name) : Collections.enumeration(
                Collections.list(super.getHeaders(name)).stream().map(ContentCoding::onlyKnown).toList());
    }

    /** The container cannot parse a form that we have read, so its fields are added to those of the query. */
    @Override
    public Map<String, String[]> getParameterMap() {
        if (!body.isUnparsedForm()) {
            return super.getParameterMap();
        }
        if (form == null) {
            Charset charset = getCharacterEncoding() == null ? ISO_8859_1 : Charset.forName(getCharacterEncoding());
            form = RequestBody.parseForm(new String(body.bytes(), charset), charset);
        }
        Map<String, String[]> all = new LinkedHashMap<>(super.getParameterMap());
        form.forEach((name, values) -> all.merge(name, values.toArray(String[]::new),
                (query, fields) -> Stream.concat(Stream.of(query), Stream.of(fields)).toArray(String[]::new)));
        return Collections.unmodifiableMap(all);
    }

    @Override
    public Enumeration<String> getParameterNames() {
        return Collections.enumeration(getParameterMap().keySet());
    }

    @Override
    public String[] getParameterValues(String name) {
        return getParameterMap().get(name);
    }

    @Override
    public String getParameter(String name) {
        String[] values = getParameterValues(name);
        return values == null ? null : values[0];
    }

    @Override
    public boolean isAsyncSupported() {
        return false;
    }

    @Override
    public AsyncContext startAsync() {
        throw notAsync();
    }

    @Override
    public AsyncContext startAsync(ServletRequest request, ServletResponse response) {
        throw notAsync();
    }

    private static boolean isAcceptEncoding(String name) {
        return "accept-encoding".equalsIgnoreCase(name);
    }

    private static final class Input extends ServletInputStream {
        private final ByteArrayInputStream bytes;

        Input(ByteArrayInputStream bytes) {
            this.bytes = bytes;
        }

        @Override
        public int read() {
            return bytes.read();
        }

        @Override
        public int read(byte[] buffer, int offset, int length) {
            return bytes.read(buffer, offset, length);
        }

        @Override
        public int available() {
            return bytes.available();
        }

        @Override
        public boolean isFinished() {
            return bytes.available() == 0;
        }

        @Override
        public boolean isReady() {
            return true;
        }

        @Override
        public void setReadListener(ReadListener listener) {
            throw notAsync();
        }
    }
}
