-- Under READ COMMITTED, a statement that locks rows evaluates its expressions again
-- for a row that another transaction has changed.  The second call would look like a
-- duplicate: the key would be gone, and its work undone.  The extension sees such
-- a recheck in the executor.  PL/pgSQL cannot, so a call that meets its own
-- transaction's claim goes on only if it can rule one out, and otherwise raises an
-- error, which gives the key back.

-- Whether the very statement that made our call is not rechecking: nothing has
-- committed since it began, or it sees this attempt, which an earlier statement
-- must then have begun.  IMMUTABLE so that PL/pgSQL takes no new snapshot for it:
-- the entry point must call it directly, in an expression of its own.
CREATE OR REPLACE FUNCTION idempotency._caller_is_clear(
    scope text, key text, answer idempotency.claim_result, latest_snapshot bytea)
    RETURNS boolean IMMUTABLE LANGUAGE plpgsql SET enable_seqscan = off AS $$
#variable_conflict use_variable
BEGIN
    -- Citus reads the row on another server, with another snapshot.
    IF idempotency._has_citus() THEN
        RETURN false;
    END IF;
    RETURN idempotency._snapshot() = latest_snapshot
        OR EXISTS (SELECT FROM idempotency.idempotency_keys k
                    WHERE k.scope = scope AND k.key = key AND (k.scope, k.key) >= (idempotency._by_primary_key(scope), key)
                      AND k.attempt = answer.attempt AND k.created_at = answer.created_at);
END $$;

-- Whether an answer can rest on what this transaction has written.
CREATE OR REPLACE FUNCTION idempotency._may_be_ours(answer idempotency.claim_result) RETURNS boolean STABLE
    RETURN (answer).outcome <> 'acquired' AND ((answer).created_at >= now() OR (answer).attempt > 1)
       AND NOT idempotency._keeps_snapshot();

-- SQL without its strings, quoted names and comments, where data could pass for
-- keywords.  If it has any that the pattern cannot read, it stays as it is.
CREATE OR REPLACE FUNCTION idempotency._without_literals(sql text) RETURNS text
    STABLE LANGUAGE plpgsql AS $$
DECLARE
    bare text := regexp_replace(sql, $re$\m[Ee]'([^'\\]|\\.|'')*'|'[^']*'|"[^"]*"|--[^\r\n]*|/[*][^*]*[^*/][*]/$re$, ' ', 'g');
BEGIN
    RETURN CASE WHEN bare ~ $re$[$][^\s$,)]*[$]|/[*]|['"]$re$ OR current_setting('standard_conforming_strings') = 'off'
                THEN sql ELSE bare END;
END $$;

-- Whether the text of a statement that is running around a call says that it locks
-- rows.  "stack" is the part of PG_CONTEXT above the entry point, in the server's
-- language.  The definition of any function, cursor or prepared statement that it
-- may name counts too.
CREATE OR REPLACE FUNCTION idempotency._may_lock_rows(stack text, but_innermost boolean) RETURNS boolean
    LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    question text := concat(extract(epoch FROM statement_timestamp()), but_innermost, hashtextextended(stack, 0));
    sql_functions text;
    statements text;
    is_indirect boolean := false;
BEGIN
    -- A long statement can have many duplicates, and must not be read for each.
    IF current_setting('idempotency_portable.locks_no_rows', true) = question THEN
        RETURN false;
    ELSIF stack <> '' THEN
        SELECT string_agg(pg_get_functiondef(oid), ' ') INTO sql_functions FROM pg_proc
         WHERE proname = ANY ((regexp_split_to_array(stack, '[^[:alnum:]_]+') || string_to_array(stack, '"'))::name[])
           AND prolang = (SELECT oid FROM pg_language WHERE lanname = 'sql') AND provolatile = 'v';
    END IF;

    -- Every statement of a DO block that is running is on the stack.
    IF split_part(stack, E'\n', -1) !~ 'PL/pgSQL.*inline_code_block' THEN
        statements := idempotency._without_literals(current_query());
    END IF;
    IF but_innermost AND sql_functions IS NULL THEN
        stack := substr(stack, strpos(stack, 'PL/pgSQL'));
    END IF;
    statements := concat_ws(' ', stack, sql_functions, statements);

    IF statements ~* $re$\m(fetch|move)\M|PL/pgSQL[^\n]*\mfor\M$re$ THEN
        is_indirect := true;
        statements := concat_ws(' ', statements,
            (SELECT string_agg(idempotency._without_literals(statement), ' ') FROM pg_cursors));
    END IF;
    IF statements ~* $re$\mexecute\M$re$ THEN
        statements := concat_ws(' ', statements,
            (SELECT string_agg(idempotency._without_literals(statement), ' ') FROM pg_prepared_statements
              WHERE strpos(lower(concat(stack, current_query())), lower(name)) > 0));
    END IF;

    -- An upsert evaluates nothing again.
    IF regexp_replace(statements, $re$\mdo\s+update\s+set\M$re$, '', 'gi') ~* (
           $re$\m(update\M.*\mset|delete\s+from|merge\s+into|(for|key)\s+(update|share))\M|$re$ ||
           $re$\m(delete|merge|for|key)\s*(/[*]|--)$re$) THEN
        RETURN true;
    ELSIF NOT is_indirect THEN
        PERFORM set_config('idempotency_portable.locks_no_rows', question, true);
    END IF;
    RETURN false;
END $$;

CREATE OR REPLACE FUNCTION idempotency._refuse_recheck(call text, scope text, key text, caller_is_clear boolean)
    RETURNS void LANGUAGE plpgsql SET enable_seqscan = off AS $$
#variable_conflict use_variable
DECLARE
    stack text;
    claimed_at timestamptz;
BEGIN
    SELECT CASE WHEN k.state = 'processing' AND k.attempt = 1 THEN k.created_at ELSE k.lease_until END
      INTO claimed_at FROM idempotency.idempotency_keys k
     WHERE k.scope = scope AND k.key = key AND (k.scope, k.key) >= (idempotency._by_primary_key(scope), key)
       AND idempotency._fate(k.xmin) = 'open';
    IF NOT FOUND THEN
        RETURN;
    END IF;

    -- Only a cursor or a portal outlasts the client's message.
    IF claimed_at < statement_timestamp() AND NOT EXISTS (SELECT FROM pg_cursors WHERE creation_time <= claimed_at) THEN
        RETURN;
    END IF;

    -- The first three lines are this function, its call and the entry point.
    GET DIAGNOSTICS stack = PG_CONTEXT;
    stack := array_to_string((string_to_array(stack, E'\n'))[4:], E'\n');
    IF stack = '' AND caller_is_clear THEN
        RETURN;
    END IF;

    -- A view, or a rule for INSERT, can hide a lock on rows.
    IF idempotency._may_lock_rows(stack, caller_is_clear) OR EXISTS (
           SELECT FROM pg_rewrite
            WHERE ev_class = ANY (ARRAY(SELECT relation FROM pg_locks WHERE pid = pg_backend_pid() AND relation >= 16384))
              AND (strpos(ev_action, ':hasForUpdate true') > 0
                   OR (ev_type = '3' AND ev_action::text ~ ':commandType [24]'))) THEN
        RAISE serialization_failure USING
            MESSAGE = 'could not serialize access due to concurrent update',
            DETAIL = format('A statement that locks rows has called idempotency.%s() twice for one key.', call) ||
                     ' PostgreSQL does that for a row that another transaction has changed,' ||
                     ' and the portable edition cannot tell it from a duplicate.',
            HINT = 'Make the call once for each key: in a statement of its own, in a MATERIALIZED CTE,' ||
                   ' or in a sub-SELECT that does not refer to the row.';
    END IF;
END $$;

COMMENT ON FUNCTION idempotency._caller_is_clear IS 'internal: whether the calling statement is known not to be rechecking';
COMMENT ON FUNCTION idempotency._may_be_ours IS 'internal: whether an answer can rest on this transaction''s own claim';
COMMENT ON FUNCTION idempotency._without_literals IS 'internal: SQL without its strings and comments';
COMMENT ON FUNCTION idempotency._may_lock_rows IS 'internal: whether a statement around a call locks rows';
COMMENT ON FUNCTION idempotency._refuse_recheck IS 'internal: refuse a call that PostgreSQL may be making for the second time';
