# Both editions present the same objects, signatures, rights and errors.
use strict;
use warnings;

use PortableTest qw(start_both_editions);
use Test::More;

my $node = start_both_editions('catalog');
my @editions = qw(extension portable);

$node->safe_psql('postgres', 'CREATE ROLE application; CREATE ROLE monitor; CREATE ROLE operator');
$node->safe_psql($_,
	q{SELECT idempotency.grant_access(level::regrole, level) FROM unnest('{application,monitor,operator}'::text[]) level}
) for @editions;

# Internal functions and types count only where a role may use them, and the
# parts of the portable run() not even then.
my $ours = q{'idempotency'::regnamespace};
my %catalogs = (
	functions => qq{
		SELECT proname, pg_get_function_arguments(oid), pg_get_function_result(oid), provolatile,
		       proparallel, proisstrict, prorows, proacl, obj_description(oid, 'pg_proc')
		  FROM pg_proc WHERE pronamespace = $ours AND (proname !~ '^_' OR cardinality(proacl) > 1)
		   AND proname !~ '^_run_'},
	relations => qq{
		SELECT relname, relkind, relpersistence, reloptions, relacl, obj_description(oid, 'pg_class'),
		       pg_get_indexdef(oid), md5(pg_get_viewdef(oid))
		  FROM pg_class WHERE relnamespace = $ours AND relname !~ '^_(record|tally|purges)'},
	columns => qq{
		SELECT relname, attnum, attname, atttypid::regtype, attcollation, attnotnull, attstorage, attacl
		  FROM pg_class c JOIN pg_attribute ON attrelid = c.oid WHERE relnamespace = $ours AND relname !~ '^_(record|tally|purges)' AND attnum > 0},
	constraints => qq{
		SELECT conname, pg_get_constraintdef(oid) FROM pg_constraint WHERE connamespace = $ours AND conname !~ '^_purges'},
	schema => qq{SELECT nspacl FROM pg_namespace WHERE oid = $ours});

# Only the extension's tables need a grant for the database's owner to dump them.
$node->safe_psql('extension', 'REVOKE ALL ON ALL TABLES IN SCHEMA idempotency FROM pg_database_owner');

for my $catalog (sort keys %catalogs)
{
	my ($extension, $portable) =
	  map { [ sort split /\n/x, $node->safe_psql($_, $catalogs{$catalog}) ] } @editions;

	ok(scalar @{$extension}, "there are $catalog");
	is_deeply($portable, $extension, "the $catalog agree");
}

$node->safe_psql($_, <<'SQL') for @editions;
CREATE FUNCTION error_of(call text, setting text) RETURNS text LANGUAGE plpgsql
    SET search_path = idempotency AS $$
DECLARE
    detail text;
    hint text;
BEGIN
    EXECUTE setting;
    EXECUTE 'SELECT ' || call;
    RETURN 'no error';
EXCEPTION WHEN OTHERS THEN
    GET STACKED DIAGNOSTICS detail = PG_EXCEPTION_DETAIL, hint = PG_EXCEPTION_HINT;
    RETURN concat_ws(' | ', SQLSTATE, SQLERRM, detail, hint);
END $$;

CREATE FUNCTION t() RETURNS uuid RETURN '00000000-0000-4000-8000-000000000001'::uuid;
SET search_path = idempotency, public;
SELECT claim('s', key, NULL, token => t()) FROM unnest('{running,done,released,erased}'::text[]) key;
SELECT claim('s', 'doubt', NULL, lease => '1 us'), pg_sleep(0.001);
SELECT complete('s', 'done', t(), '1'), release('s', 'released', t()), erase('s', 'erased');
SQL

sub same_error
{
	my ($call, $setting) = @_;
	$setting //= q{};
	$call =~ s/\bT\b/public.t()/gx;
	my ($extension, $portable) =
	  map { $node->safe_psql($_, "SELECT error_of(\$q\$$call\$q\$, \$q\$$setting\$q\$)") } @editions;

	$extension =~ s/,\ or\ use\ the\ portable\ edition//x;
	return is($portable, $extension =~ s/^no\ error$/an error/xr, "$call $setting");
}

same_error($_) for split /\n/x, <<'CALLS';
claim(NULL, 'k', NULL)
claim('', 'k', NULL)
claim('s', repeat('k', 256), NULL)
claim('s', 'k', 'short')
claim('s', 'k', NULL, NULL)
claim('s', 'k', NULL, repeat('o', 256))
claim('s', 'k', NULL, ttl => '0')
claim('s', 'k', NULL, ttl => '101 years')
claim('s', 'k', NULL, lease => '1 day -25 h')
claim('s', 'k', NULL, wait => '-1 s')
claim('s', 'k', NULL, wait => '101 years')
claim('s', 'k', NULL, takeover => NULL)
claim('s', 'k', NULL, subject => '')
claim('s', 'released', NULL, token => T)
verify('s', NULL, NULL)
recover('s', 'k', '0')
first_time('s', 'running', wait => '0')
first_time('s', 'doubt')
first_time('s', 'erased')
first_time('s', 'done', sha256(''))
complete('s', 'running', NULL)
complete('s', 'running', gen_random_uuid())
complete('s', 'absent', T)
complete('s', 'running', T, '1', 200, repeat('x', 16 << 20)::bytea)
complete('s', 'done', T, '1')
complete('s', 'done', T, '1.0')
complete('s', 'done', T, '2')
fail('s', 'done', T, '1')
release('s', 'released', T)
checkpoint('s', 'running', T, NULL)
checkpoint('s', 'running', T, to_jsonb(repeat('x', 16 << 20)))
checkpoint('s', 'done', T, '1')
extend('s', 'running', T, '-1 s')
extend('s', 'released', T)
purge(NULL)
purge(-1)
fingerprint(NULL)
canonical_json(NULL)
canonical_json((repeat('[', 1001) || repeat(']', 1001))::jsonb)
derive_key('s', '')
derive_key('s', 'k', NULL)
CALLS

same_error($_, 'SET transaction_read_only = on')
  for "claim('s', 'done', NULL)", "first_time('s', 'done')", "recover('s', 'k')",
  "complete('s', 'running', T)", "extend('s', 'running', T)", 'purge()';

$node->safe_psql(
	$_, q{CREATE FUNCTION veto() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
	CREATE TRIGGER veto BEFORE INSERT OR UPDATE ON idempotency.idempotency_keys FOR EACH ROW EXECUTE FUNCTION veto()}
) for @editions;
same_error($_)
  for "claim('s', 'new', NULL)", "claim('s', 'released', NULL)", "complete('s', 'running', T)",
  "checkpoint('s', 'running', T, '1')", "extend('s', 'running', T)";

done_testing();
