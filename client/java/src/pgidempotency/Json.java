package pgidempotency;

/** JSON text as the value of {@link #PARAMETER}. The server's log would quote what a cast to jsonb refuses. */
record Json(String text) {
    static final String PARAMETER = "idempotency._parse_json(?)";

    static Json of(String text) {
        return text == null ? null : new Json(text);
    }

    @Override
    public String toString() {
        return text;
    }
}
