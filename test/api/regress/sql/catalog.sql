-- The public interface.  Users' programs depend on every line of this.
\pset format unaligned
\pset tuples_only on

SELECT format('%s(%s) -> %s', proname, pg_get_function_arguments(oid), pg_get_function_result(oid))
  FROM pg_proc WHERE pronamespace = 'idempotency'::regnamespace AND proname !~ '^_' ORDER BY proname;

SELECT format('%s(%s)', relname, string_agg(attname || ' ' || format_type(atttypid, NULL), ', ' ORDER BY attnum))
  FROM pg_class c JOIN pg_attribute ON attrelid = c.oid AND attnum > 0
 WHERE relnamespace = 'idempotency'::regnamespace AND relkind IN ('r', 'v', 'c') AND relname !~ '^_'
 GROUP BY relname ORDER BY relname;

\pset format aligned
\pset tuples_only off

-- The planner may fold only what computes from its arguments.
SELECT proname, proparallel FROM pg_proc
 WHERE pronamespace = 'idempotency'::regnamespace AND proname !~ '^_' AND provolatile = 'i' ORDER BY proname;
SELECT proname, provolatile, proparallel, proisstrict, prorows FROM pg_proc
 WHERE pronamespace = 'idempotency'::regnamespace AND proname !~ '^_'
   AND 'scope' = ANY (proargnames[:pronargs]) AND provolatile <> 'i' ORDER BY proname;

-- Each query below lists what breaks a rule.

-- Every object has a comment.
SELECT pg_describe_object(class, oid, 0) AS uncommented
  FROM (SELECT tableoid, oid FROM pg_proc WHERE pronamespace = 'idempotency'::regnamespace
        UNION ALL
        SELECT tableoid, oid FROM pg_class WHERE relnamespace = 'idempotency'::regnamespace AND relkind <> 'c'
        UNION ALL
        SELECT t.tableoid, t.oid FROM pg_type t LEFT JOIN pg_class c ON c.oid = typrelid
         WHERE typnamespace = 'idempotency'::regnamespace AND typcategory <> 'A' AND coalesce(relkind, 'c') = 'c'
        UNION ALL
        SELECT t.tableoid, t.oid FROM pg_trigger t JOIN pg_class c ON c.oid = tgrelid
         WHERE relnamespace = 'idempotency'::regnamespace) objects (class, oid)
 WHERE NOT EXISTS (SELECT FROM pg_description WHERE (classoid, objoid, objsubid) = (class, objects.oid, 0));

-- A function that runs as its owner fixes its search path.
SELECT proname AS unsafe FROM pg_proc
 WHERE pronamespace = 'idempotency'::regnamespace AND prosecdef
   AND NOT coalesce('search_path=pg_catalog, pg_temp' = ANY (proconfig), false);

-- Tables that hold more than statistics are logged, and there are no sequences to break a restore.
SELECT relname FROM pg_class
 WHERE relnamespace = 'idempotency'::regnamespace AND (relkind = 'S' OR (relpersistence <> 'p' AND relname !~ '^_'));
