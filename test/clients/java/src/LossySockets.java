import static java.nio.charset.StandardCharsets.ISO_8859_1;

import java.io.FilterOutputStream;
import java.io.IOException;
import java.io.OutputStream;
import java.net.InetAddress;
import java.net.Socket;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.atomic.AtomicReference;
import javax.net.SocketFactory;

/** The driver's sockets. On request, one breaks after the server has done what it was sent. */
public final class LossySockets extends SocketFactory {
    private static final AtomicReference<String> DOOMED = new AtomicReference<>();
    private static final ThreadLocal<List<String>> RECORDED = new ThreadLocal<>();

    /** Loses the reply to the next message that holds this text. */
    static void loseReplyTo(String text) {
        DOOMED.set(text);
        RECORDED.remove();
    }

    /** Gives a list that gets the text of each write which this thread makes from now on. */
    static List<String> record() {
        RECORDED.set(new ArrayList<>());
        return RECORDED.get();
    }

    static boolean hasLostIt() {
        return DOOMED.get() == null;
    }

    @Override
    public Socket createSocket() {
        return new Socket() {
            @Override
            public OutputStream getOutputStream() throws IOException {
                return new FilterOutputStream(super.getOutputStream()) {
                    @Override
                    public void write(byte[] bytes, int offset, int length) throws IOException {
                        out.write(bytes, offset, length);
                        if (RECORDED.get() != null) {
                            RECORDED.get().add(new String(bytes, offset, length, ISO_8859_1));
                        }
                        String text = DOOMED.get();
                        if (text != null && new String(bytes, offset, length, ISO_8859_1).contains(text)) {
                            DOOMED.set(null);
                            getInputStream().read();
                            out.close();
                        }
                    }
                };
            }
        };
    }

    @Override
    public Socket createSocket(String host, int port) {
        throw new UnsupportedOperationException();
    }

    @Override
    public Socket createSocket(String host, int port, InetAddress localHost, int localPort) {
        throw new UnsupportedOperationException();
    }

    @Override
    public Socket createSocket(InetAddress host, int port) {
        throw new UnsupportedOperationException();
    }

    @Override
    public Socket createSocket(InetAddress host, int port, InetAddress localHost, int localPort) {
        throw new UnsupportedOperationException();
    }
}
