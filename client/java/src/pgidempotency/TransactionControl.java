package pgidempotency;

import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** Finds the statements that would end a transaction, before they are sent. */
final class TransactionControl {
    private static final Pattern ENDING = Pattern.compile("(?:\\s++|--[^\\n]*+|/\\*.*?\\*/)*+"
            + "(?:commit|end|abort|prepare\\s+transaction|rollback(?!\\s+(?:work\\s+|transaction\\s+)?to\\b))\\b",
            Pattern.CASE_INSENSITIVE | Pattern.DOTALL);

    /** A semicolon, or something that may hold one: a comment, a string, a quoted name or a function's body. */
    private static final Pattern TOKEN = Pattern.compile(String.join("|",
            ";", "--[^\\n]*+", "/\\*.*?\\*/", "\\be'(?:[^'\\\\]++|\\\\.|'')*+'", "'[^']*+'", "\"[^\"]*+\"",
            "(?<![\\w$])(\\$\\w*+\\$).*?\\1", "\\bbegin\\s+atomic\\b.*?;\\s*end\\b"),
            Pattern.CASE_INSENSITIVE | Pattern.DOTALL);

    private TransactionControl() {
    }

    /** Whether any of the statements in the text does. */
    static boolean endsTransaction(String sql) {
        Matcher ending = ENDING.matcher(sql);
        boolean found = ending.lookingAt();
        if (sql.indexOf(';') >= 0) {
            for (Matcher token = TOKEN.matcher(sql); !found && token.find(); ) {
                found = sql.charAt(token.start()) == ';' && ending.region(token.end(), sql.length()).lookingAt();
            }
        }
        return found;
    }
}
