package pgidempotency;

import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** Finds the statements that would end a transaction, before they are sent. */
final class TransactionControl {
    private static final Pattern ENDING = Pattern.compile("(?i)(?:^|;)\\s*+"
            + "(?:commit|end|abort|prepare\\s+transaction|rollback(?!\\s+(?:work\\s+|transaction\\s+)?to\\b))\\b");
    private static final Pattern FUNCTION_BODY = Pattern.compile("(?is)\\bbegin\\s+atomic\\b(?:.*?;)??\\s*+end\\b");

    /** A line's comment, a string or a quoted name. Or the start of one that {@link #endOf} must follow. */
    private static final Pattern OPAQUE = Pattern.compile(String.join("|", "--[^\\r\\n]*+", "/\\*", "\\b[eE]'",
            "'[^']*+'?", "\"[^\"]*+\"?", "(?<![\\w$\\P{ASCII}])\\$[\\w\\P{ASCII}]*+\\$"));
    private static final Pattern IN_COMMENT = Pattern.compile("/\\*|\\*/");
    private static final Pattern IN_ESCAPED = Pattern.compile("(?s)\\\\.|''|'");

    private TransactionControl() {
    }

    /** Whether any of the statements in the text does. */
    static boolean endsTransaction(String sql) {
        if (!sql.contains(";") && !sql.contains("--") && !sql.contains("/*")) {
            return ENDING.matcher(sql).lookingAt();
        }
        StringBuilder bare = new StringBuilder();
        int at = 0;
        for (Matcher opaque = OPAQUE.matcher(sql); opaque.find(at); at = endOf(opaque.group(), sql, opaque.end())) {
            bare.append(sql, at, opaque.start()).append(' ');
        }
        bare.append(sql, at, sql.length());
        return ENDING.matcher(FUNCTION_BODY.matcher(bare).replaceAll("")).find();
    }

    /** Where what the opener began comes to its end. Comments nest. */
    private static int endOf(String opener, String sql, int from) {
        if (opener.startsWith("$")) {
            int closer = sql.indexOf(opener, from);
            return closer < 0 ? sql.length() : closer + opener.length();
        }
        if (!opener.equals("/*") && !opener.equalsIgnoreCase("e'")) {
            return from;
        }
        Matcher mark = (opener.equals("/*") ? IN_COMMENT : IN_ESCAPED).matcher(sql).region(from, sql.length());
        for (int depth = 1; mark.find(); ) {
            if (mark.group().equals("/*")) {
                depth++;
            } else if ((mark.group().equals("*/") || mark.group().equals("'")) && --depth == 0) {
                return mark.end();
            }
        }
        return sql.length();
    }
}
