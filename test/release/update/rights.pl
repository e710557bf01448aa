# Roles keep exactly their rights through an update and through dumps, and
# update_access() adds their levels' new calls.
use strict;
use warnings;

use DocBlocks qw(doc_block);
use EveryState qw(add_every_state stored_rows);
use IdempotencyTest qw(source_path sqlstate);
use Test::More;
use UpdateTest qw(start_server new_database rights @EDITIONS %INSTALL_OLD %INSTALL %UPDATE $FROM);

my $node = start_server('rights');
$node->safe_psql('postgres', join q{}, map { "CREATE ROLE $_;" } qw(app watcher oncall auditor helpdesk), '"Odd; one"');

my $levels = <<'SQL';
SELECT idempotency.grant_access('app', 'application'), idempotency.grant_access('watcher', 'monitor'),
       idempotency.grant_access('oncall', 'operator'), idempotency.grant_access('oncall', 'application'),
       idempotency.grant_access('"Odd; one"', 'application');
SQL
my $by_hand = <<'SQL';
GRANT EXECUTE ON FUNCTION idempotency.recover TO app WITH GRANT OPTION;
GRANT SELECT ON idempotency.in_doubt, idempotency.health TO auditor;
GRANT EXECUTE ON FUNCTION idempotency._worker_status TO auditor;
GRANT SELECT (scope, key) ON idempotency.idempotency_keys TO auditor;
REVOKE EXECUTE ON FUNCTION idempotency.erase FROM oncall;
REVOKE EXECUTE ON FUNCTION idempotency.release FROM app;
REVOKE EXECUTE ON FUNCTION idempotency.canonical_json FROM PUBLIC;
SQL

# What each level and PUBLIC have gained since the old release.
my %gained = (
	PUBLIC => ['max_result_size'],
	application => [qw(http_begin http_finish http_lease message_ttl needs_purging)],
	operator => [qw(erase_scope list_keys)]);
if ($FROM eq '1.0')
{
	push @{ $gained{PUBLIC} }, qw(api_version fingerprint_request);
	push @{ $gained{application} }, qw(first_time_batch run);
	push @{ $gained{operator} }, qw(forget import_key inspect recover_next retain);
}
else
{
	$by_hand .= 'REVOKE EXECUTE ON FUNCTION idempotency.run, idempotency.forget FROM app, oncall;';
}
$by_hand .= 'REVOKE EXECUTE ON FUNCTION idempotency.purge FROM oncall;';

sub may_call
{
	my ($role, @names) = @_;
	return map { "$role $_ EXECUTE" } @names;
}

# The lines of one list that another lacks.
sub beyond
{
	my ($these, $those) = @_;
	my %known = map { $_ => 1 } @{$those};

	return [ grep { !$known{$_} } @{$these} ];
}

# A restore creates the extension anew, which lets the database's owner dump it.
sub rights_but_the_owners
{
	my ($database) = @_;
	return [ grep { !/^pg_database_owner\ /x } @{ rights($node, $database) } ];
}

sub restored
{
	my ($edition, $database, $name) = @_;
	my $copy = new_database($node, $edition, $name, q{});
	my $dump = $node->basedir . "/$copy.dump";

	$node->command_ok([ 'pg_dump', '-Fc', '-f', $dump, $database ], "$copy: dump");
	$node->command_ok([ 'pg_restore', '--exit-on-error', '-d', $copy, $dump ], "$copy: restore");
	is(stored_rows($node, $copy), stored_rows($node, $database), "$copy: the same records");
	return $copy;
}

for my $edition (@EDITIONS)
{
	my $database = new_database($node, $edition, 'shop', "$INSTALL_OLD{$edition} $levels $by_hand");
	my $old = rights($node, $database);

	add_every_state($node, $database);
	my $early = restored($edition, $database, 'dumped_before');

	$node->safe_psql($database, "SET ROLE $edition; $UPDATE{$edition}");
	my $updated = rights($node, $database);
	is_deeply(beyond($old, $updated), [], "$edition: the update takes no right away");
	is_deeply(
		[ grep { !/^PUBLIC\ _/x } @{ beyond($updated, $old) } ],
		[ sort(may_call('PUBLIC', @{ $gained{PUBLIC} })) ],
		"$edition: and gives only the new public calls");
	is($node->safe_psql($database, 'SET ROLE auditor; SELECT key FROM idempotency.in_doubt; SELECT in_doubt FROM idempotency.health'),
		"in_doubt\n1", "$edition: views that were granted by hand can still be read");
	is_deeply(rights_but_the_owners(restored($edition, $database, 'dumped_between')), $updated, "$edition: a dump keeps them");

	is(sqlstate($node, $database, 'SET ROLE oncall; SELECT idempotency.update_access()'),
		'42501', "$edition: update_access is the owner's");
	$node->safe_psql($database, "SET ROLE $edition; SELECT idempotency.update_access()");
	my $current = rights($node, $database);
	is_deeply(beyond($updated, $current), [], "$edition: it takes no right away");
	is_deeply(
		[ grep { !/\ _/x } @{ beyond($current, $updated) } ],
		[
			sort((map { may_call($_, @{ $gained{application} }, 'purge') } '"Odd; one"', 'app'),
				may_call('oncall', map { @{ $gained{$_} } } qw(application operator)),
				map { "pg_database_owner $_ SELECT" } $edition eq 'extension' ? qw(idempotency_keys policies) : ())
		],
		"$edition: it gives the levels' new calls, and nothing that was revoked");
	is_deeply(rights($node, new_database($node, $edition, 'fresh', "$INSTALL{$edition} $levels $by_hand")),
		$current, "$edition: the rights are those of a fresh database");

	# CREATE EXTENSION in a dump gives the newest release.
	$node->safe_psql($early, $UPDATE{$edition}) if $edition eq 'portable';
	is_deeply(rights_but_the_owners($early), $updated, "$edition: a dump from before the update restores its rights");
	$node->safe_psql($early, 'SELECT idempotency.update_access(), idempotency.update_access()');
	is_deeply(rights($node, $early), $current, "$edition: and update_access, even twice, adds the same");

	$node->safe_psql($database,
		'REVOKE EXECUTE ON FUNCTION idempotency.http_begin, idempotency.first_time_batch FROM app; SELECT idempotency.update_access()');
	is_deeply(
		[ beyond(rights($node, $database), $current), beyond($current, rights($node, $database)) ],
		[ [], [ may_call('app', qw(first_time_batch http_begin)) ] ],
		"$edition: a later call leaves revoked what it gave before");

	$node->safe_psql($database, q{SELECT idempotency.grant_access('helpdesk', 'support')});
	is_deeply(rights($node, restored($edition, $database, 'dumped_after')),
		rights($node, $database), "$edition: a dump from after keeps them all, with a new level");
}

for my $edition ($FROM eq '1.1' ? @EDITIONS : ())
{
	my $database = new_database($node, $edition, 'bare', "$INSTALL_OLD{$edition} $levels" . <<'SQL');
SELECT format('REVOKE ALL ON FUNCTION %s FROM app', oid::regprocedure) FROM pg_proc
 WHERE pronamespace = 'idempotency'::regnamespace AND proname ~ '^(_run_|run$|first_time_batch)' \gexec
SQL

	$node->psql($database, "SET ROLE $edition; $UPDATE{$edition} SELECT idempotency.update_access()", stderr => \my $warnings);
	is_deeply([ $warnings =~ /role\ (.*)\ has\ none/gx ], ['app'], "$edition: a warning names a role that has no call of 1.1");
	is_deeply([ grep { /^app\ (?:run|first_time_batch|http_begin)\ /x } @{ rights($node, $database) } ],
		['app http_begin EXECUTE'], "$edition: a role that has lost all the calls of 1.1 does not get them back");
}

{
	my $database = new_database($node, 'portable', 'manual', "$INSTALL_OLD{portable} $levels");

	local @ENV{qw(PGDATABASE PGOPTIONS)} = ($database, '-c role=portable');
	$node->command_ok([ 'env', '-C', source_path(q{.}), 'sh', '-ec', doc_block('docs/install.md', "-c 'SELECT") ],
		'the manual\'s command updates the portable edition');
	is($node->safe_psql($database, q{SET ROLE app; SELECT key FROM idempotency.http_begin('s', 'k', 'POST', '/')}),
		'k', 'and gives the new calls');
}

# What docs/citus.md has had its readers do since 1.0.  It needs no Citus to take effect.
my $database = new_database($node, 'portable', 'invoker', $INSTALL_OLD{portable} . <<'SQL');
SELECT format('ALTER FUNCTION idempotency.%I SECURITY INVOKER', name)
  FROM unnest('{claim,_claim,verify,first_time,complete,fail,release,checkpoint,extend,recover}'::text[]) name \gexec
SELECT idempotency.grant_access('app', 'application'), idempotency.grant_access('watcher', 'monitor');
GRANT SELECT, INSERT, UPDATE ON idempotency.idempotency_keys TO app;
GRANT SELECT ON idempotency.policies TO app;
SELECT format('GRANT EXECUTE ON FUNCTION %s TO app', oid::regprocedure) FROM pg_proc
 WHERE pronamespace = 'idempotency'::regnamespace AND starts_with(proname, '_') \gexec
CREATE TABLE writers (role name);
GRANT INSERT ON writers TO app;
CREATE FUNCTION note_writer() RETURNS trigger LANGUAGE plpgsql
    AS 'BEGIN INSERT INTO public.writers VALUES (current_user); RETURN NULL; END';
CREATE TRIGGER note_writer AFTER INSERT OR UPDATE ON idempotency.idempotency_keys
    FOR EACH ROW EXECUTE FUNCTION note_writer();
SQL
my $old = rights($node, $database);
$node->safe_psql($database, "SET ROLE portable; $UPDATE{portable}");
is( $node->safe_psql($database, <<'SQL'), "t\nreplay\nacquired\napp", 'calls altered to run as their caller still do, and work');
SET ROLE app;
SET search_path = idempotency, public;
SELECT first_time('s', 'message');
SELECT token FROM claim('s', 'k', fingerprint('[1]'), ttl => '1 h', wait => '1 s', subject => 'ann') \gset
SELECT checkpoint('s', 'k', :'token', '1'), extend('s', 'k', :'token'), complete('s', 'k', :'token', '2') \gset
SELECT outcome FROM verify('s', 'k', fingerprint('[1]'));
SELECT release('s', 'r', token) FROM claim('s', 'r', NULL) \gset
SELECT outcome FROM claim('s', 'r', NULL);
RESET ROLE;
SELECT DISTINCT role FROM writers;
SQL
is_deeply([ grep { !/^(?:PUBLIC\ |app\ _)/x } @{ beyond(rights($node, $database), $old) } ],
	[], 'only the role that had the internal functions gets the new ones');

done_testing();
