-- pg_idempotency @VERSION@, assembled from sql/common and sql/extension.

\echo Use "CREATE EXTENSION pg_idempotency" or "ALTER EXTENSION pg_idempotency UPDATE" to load this file. \quit

-- The schema may have existed already, so nothing in it is trusted.
SET LOCAL search_path = pg_catalog, pg_temp;
