-- The functions that anyone may call.  They read no table.
SET LOCAL pg_idempotency.open_to_all =
    '{api_version,max_result_size,fingerprint,fingerprint_request,canonical_json,derive_key,_in_doubt,_expired,_parse_json}';
