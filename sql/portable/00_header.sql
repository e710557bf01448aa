-- pg_idempotency, the portable edition: the same API in PL/pgSQL, for servers
-- that cannot load the extension.  Run it as the owner of the database, on
-- PostgreSQL 14 or later.  docs/portable.md lists the differences.
--
-- "make portable" assembles this file from sql/common and sql/portable.
--
-- It is one statement, so that any client installs all of it or nothing, inside
-- a transaction of its own or not.
DO $install$
DECLARE
    callers_path pg_catalog.text := pg_catalog.current_setting('search_path');
BEGIN

-- The schema may have existed already, so nothing in it is trusted.
SET LOCAL search_path = pg_catalog, pg_temp;

IF to_regnamespace('idempotency') IS NULL THEN
    CREATE SCHEMA idempotency;
END IF;
