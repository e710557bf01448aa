-- Update only.

DROP FUNCTION IF EXISTS idempotency._claim_support(internal);
