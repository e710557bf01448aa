CREATE OR REPLACE FUNCTION idempotency._default_ttl() RETURNS interval STABLE
    LANGUAGE c AS 'MODULE_PATHNAME', 'idempotency_default_ttl';

CREATE OR REPLACE FUNCTION idempotency._default_message_ttl() RETURNS interval STABLE
    LANGUAGE c AS 'MODULE_PATHNAME', 'idempotency_default_message_ttl';

CREATE OR REPLACE FUNCTION idempotency._default_lease() RETURNS interval STABLE
    LANGUAGE c AS 'MODULE_PATHNAME', 'idempotency_default_lease';

CREATE OR REPLACE FUNCTION idempotency._may_have_policy(operation text) RETURNS boolean STRICT
    LANGUAGE c AS 'MODULE_PATHNAME', 'idempotency_may_have_policy';

CREATE OR REPLACE FUNCTION idempotency.max_result_size() RETURNS integer STABLE
    LANGUAGE c AS 'MODULE_PATHNAME', 'idempotency_max_result_size';
