-- Print what the run did and what the checker found, and fail on a violation
-- or on a run that never reached the cases that the checker is about.

INSERT INTO figures
WITH seen AS (SELECT kind, outcome, count(*) AS n FROM history GROUP BY kind, outcome)
SELECT 1, 'SQL calls', count(*) FROM calls WHERE kind <> 'sweep'
UNION ALL SELECT 1.5, '- through ' || outcome, n FROM seen WHERE kind = 'package'
UNION ALL SELECT 2, 'keys', count(*) FROM keys
UNION ALL SELECT 3, 'faults', sum(n) FROM seen WHERE kind = 'fault'
UNION ALL SELECT 4, '- ' || outcome, n FROM seen WHERE kind = 'fault'
UNION ALL SELECT 5, outcome, n FROM seen WHERE kind = 'mishap'
UNION ALL SELECT 6, outcome, n FROM seen WHERE kind = 'maintenance'
UNION ALL SELECT 7, 'claim answered ' || wanted, coalesce(n, 0)
            FROM unnest('{acquired,replay,in_progress,in_doubt,mismatch}'::text[]) wanted
            LEFT JOIN seen ON (kind, outcome) = ('claim', wanted)
UNION ALL SELECT 8, 'keys recovered', count(*) FROM grants WHERE outcome = 'recover'
UNION ALL SELECT 8, 'keys taken over', count(*) FROM grants g
           WHERE scope = 'lookup' AND next_life = life
             AND NOT EXISTS (SELECT FROM offers o WHERE o.token = g.token AND o.outcome = 'released')
UNION ALL SELECT 8, 'keys used again after expiry', count(*) FROM grants WHERE next_life > life
UNION ALL SELECT 8, 'keys forgotten', count(*) FROM forgotten
UNION ALL SELECT 8, 'keys imported', count(*) FROM history WHERE kind = 'import_key' AND life > 0
UNION ALL SELECT 8, 'keys acquired by ' || name, coalesce(n, 0)
            FROM (VALUES ('run', 'run'), ('batched', 'a batch'), ('recover_next', 'recover_next')) v (wanted, name)
            LEFT JOIN seen ON (kind, outcome) = (wanted, 'acquired')
UNION ALL SELECT 9, 'results acknowledged', count(*) FROM acks WHERE outcome <> 'released'
UNION ALL SELECT 9, 'effects in the database', count(*) FROM effects
UNION ALL SELECT 9, 'effects at the gateway', count(*) FROM ledger
UNION ALL SELECT 10, 'indexes checked at the end', :indexes_checked;

\pset format unaligned
\pset tuples_only on

SELECT format('| %-30s | %9s |', what, shown)
  FROM (SELECT -1 AS part, 'what' AS what, 'count' AS shown
        UNION ALL SELECT 0, repeat('-', 30), '--------:'
        UNION ALL SELECT part, what, to_char(n, 'FM999,999,990') FROM figures
        UNION ALL SELECT 11, 'replaced owners refused', to_char(count(*), 'FM999,999,990')
                    FROM owner_calls WHERE outcome = 'ID001'
        UNION ALL SELECT 12, 'violations', to_char(count(*), 'FM999,999,990') FROM violations) lines
 ORDER BY part, what;

SELECT format('VIOLATED %s: %s (%s times, first on key %s)', promise, detail, count(*), min(key))
  FROM violations GROUP BY promise, detail ORDER BY promise, detail;

DO $$
BEGIN
    IF EXISTS (SELECT FROM violations) THEN
        RAISE 'the history breaks a promise';
    ELSIF EXISTS (SELECT FROM figures WHERE n = 0) THEN
        RAISE 'the run proves too little: a count above is zero';
    END IF;
END $$;
