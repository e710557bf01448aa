-- Load what the harness and the gateway wrote.  Times are microseconds.

-- A line is a call of the API (kind is the function, and outcome its answer,
-- "ok", a SQLSTATE or "lost"), or something that a client knew:
--
--   grant    its claim or recover (the outcome says which) is committed
--   offer    it is about to ask for the state in outcome
--   ack      that request is committed
--   undo     it rolled that request back
--   hold     its open transaction had the key from started to ended
--   batched  what its first_time_batch said of one key
--   ended    what a package said once the work had ended
--   command  a statement outside the API failed
--
-- or a fault, a mishap, maintenance or a package's name, which are only counted.
-- A killed client leaves its last call out, so no rule may rely on a call's absence.
CREATE UNLOGGED TABLE history (
    kind       text,
    outcome    text,
    scope      text,
    key        integer,
    request    integer, -- which of two payloads came with the key
    started    bigint,  -- the server acted between these two times
    ended      bigint,
    token      uuid,
    life       bigint,  -- created_at: a key has a new life after it expires; 0 if not known
    attempt    integer,
    checkpoint integer,
    digest     bigint,  -- of state, result, status and body
    ttl        bigint,
    lease      bigint
);
\copy history FROM 'history.csv' (FORMAT csv)

CREATE UNLOGGED TABLE ledger (key integer, life bigint, charged bigint);
\copy ledger FROM 'ledger.csv' (FORMAT csv)

CREATE UNLOGGED TABLE offers AS SELECT * FROM history WHERE kind = 'offer';
CREATE UNLOGGED TABLE acks AS SELECT * FROM history WHERE kind = 'ack';

CREATE UNLOGGED TABLE grants AS
SELECT *, lead(token) OVER in_order AS next_token, lead(life) OVER in_order AS next_life,
       lead(attempt) OVER in_order AS next_attempt, lead(ended) OVER in_order AS next_ended,
       lead(outcome) OVER in_order AS next_call
  FROM history WHERE kind = 'grant'
WINDOW in_order AS (PARTITION BY key ORDER BY life, attempt);

CREATE VIEW owner_calls AS
SELECT * FROM history WHERE kind IN ('complete', 'fail', 'release', 'checkpoint', 'extend');

CREATE VIEW questions AS
SELECT * FROM history WHERE kind IN
    ('claim', 'first_time', 'batched', 'run', 'once', 'once_external', 'recover', 'verify', 'sweep');

CREATE VIEW answers AS
SELECT * FROM questions WHERE outcome ~ '^[a-z]' AND outcome <> 'lost' OR outcome IN ('ID003', 'ID004');

CREATE VIEW calls AS
SELECT * FROM history
 WHERE kind IN ('claim', 'first_time', 'recover', 'verify', 'sweep', 'derive_key',
                'complete', 'fail', 'release', 'checkpoint', 'extend',
                'run', 'first_time_batch', 'recover_next', 'forget', 'import_key', 'once', 'once_external',
                'list_keys', 'erase_scope');

CREATE UNLOGGED TABLE keys AS SELECT DISTINCT key, scope, ttl FROM offers UNION SELECT key, scope, ttl FROM grants;

-- Whether a key was let run again between two times.
CREATE FUNCTION was_forgotten(key integer, since bigint, until bigint) RETURNS boolean STABLE
    RETURN EXISTS (SELECT FROM forgotten f WHERE f.key = was_forgotten.key AND f.at BETWEEN since AND until);

CREATE INDEX ON offers (key);
CREATE INDEX ON offers (token);
CREATE INDEX ON forgotten (key);
ANALYZE history, forgotten, ledger, effects, offers, acks, grants, keys;
