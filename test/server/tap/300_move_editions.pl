# The scripts of docs/editions.md move records, policies and access levels
# between the editions, within a database and between two.
use strict;
use warnings;


use IdempotencyTest qw(source_path sqlstate wait_until);
use IPC::Run;
use PortableTest qw(doc_block start_both_editions);
use PostgreSQL::Test::Utils qw(append_to_file);
use Test::More;

my $node = start_both_editions('move');
my $directory = $node->basedir . '/move';

mkdir $directory or die "cannot create $directory: $!\n";
symlink source_path('sql'), "$directory/sql" or die "cannot link sql: $!\n";
append_to_file("$directory/export.sql", doc_block('docs/editions.md', '-- export.sql'));
append_to_file("$directory/remove.sql", doc_block('docs/editions.md', '-- remove.sql'));
append_to_file("$directory/import.sql", doc_block('docs/editions.md', '-- import.sql'));

# Starts the shell commands that follow a comment on the page.
sub start_commands
{
	my ($comment, $database) = @_;
	my ($commands) = doc_block('docs/editions.md', "# $comment\n") =~ /^\#\ \Q$comment\E\n([^#]+)/mx;

	local @ENV{qw(PGHOST PGPORT PGDATABASE)} = ($node->host, $node->port, $database);
	return IPC::Run::start([ 'sh', '-ec', $commands ], '&>', \my $output,
		init => sub { chdir $directory or die "cannot enter $directory: $!\n" });
}

sub contents
{
	my ($database) = @_;
	return $node->safe_psql(
		$database, q{
		SELECT md5(k::text) FROM idempotency.idempotency_keys k ORDER BY scope, key;
		SELECT * FROM idempotency.policies ORDER BY 1;
		SELECT * FROM idempotency.access ORDER BY role::text, level});
}

sub edition_of
{
	my ($database) = @_;
	return $node->safe_psql($database,
		q{SELECT CASE count(*) WHEN 1 THEN 'extension' ELSE 'portable' END
		    FROM pg_extension WHERE extname = 'pg_idempotency'});
}

my $token = q{'00000000-0000-4000-8000-000000000001'};
my $as_app = 'SET ROLE "Shop App"; SET search_path = idempotency;';

$node->safe_psql('portable', <<"SQL");
CREATE ROLE "Shop App"; CREATE ROLE dba;
SET search_path = idempotency;
SELECT grant_access('"Shop App"', 'application'), grant_access('"Shop App"', 'monitor'), grant_access('dba', 'operator');
INSERT INTO policies VALUES ('pay', '1 mon -2 days', NULL), ('', NULL, '1 h');
SELECT claim('s', key, fingerprint('{"amount": 10.0}'), subject => 'ann', token => $token)
  FROM unnest('{completed,failed,released,erased,running 1,running 2,running 3,running 4}'::text[]) key;
SELECT claim('s', 'in doubt', fingerprint('{"amount": 10}'), lease => '1 us');
SELECT checkpoint('s', 'released', $token, '{"step": 2}'), release('s', 'released', $token),
       complete('s', 'completed', $token, '{"id": 1.50}', 201,
                (SELECT string_agg(sha256(int4send(i)), '') FROM generate_series(1, 5000) i)),
       fail('s', 'failed', $token, status => 402), erase('s', 'erased'),
       first_time(E'tab\\t', E'\\\\.\\n'), first_time('s', 'expired', ttl => '1 us');
SQL

my $moves = 0;

sub check_move
{
	my ($name, $database, $edition, $before) = @_;

	$moves++;
	is(edition_of($database), $edition, "$name: the edition is $edition");
	is(contents($database), $before, "$name: records, policies and levels are the same");
	is( $node->safe_psql(
			$database, qq{$as_app
			SELECT complete('s', 'running $moves', $token) \\gset
			SELECT string_agg(outcome, ' ' ORDER BY place)
			  FROM unnest('{completed,failed,released,erased,in doubt,expired,running $moves}'::text[])
			       WITH ORDINALITY keys (key, place),
			       verify('s', key, fingerprint('{"amount": 1e1}'))}),
		'replay replay available erased in_doubt available replay',
		"$name: the application gets its answers and finishes a running attempt");
	is(sqlstate($node, $database, "$as_app SELECT erase_scope('s')"), '42501', "$name: and has gained no rights");
	return;
}

for my $move ([ 'to the extension', 'extension' ], [ 'to the portable edition', 'portable' ])
{
	my ($name, $edition) = @{$move};
	my $before = contents('portable');

	$node->safe_psql('portable', 'CREATE VIEW mine AS TABLE idempotency.in_doubt');
	ok(!start_commands($name, 'portable')->finish, "$name: a dependent view stops the move");
	is(contents('portable'), $before, "$name: which changes nothing");
	$node->safe_psql('portable', 'DROP VIEW mine');

	# An open claim holds the move up, and a duplicate queues behind the move.
	my $claim = "SELECT outcome FROM claim('s', 'open $edition', NULL)";
	my $waiting = q{SELECT count(*) = %d FROM pg_locks WHERE NOT granted};
	my $owner = $node->background_psql('portable');
	my $duplicate = $node->background_psql('portable', on_error_stop => 0);

	$before = $owner->query_safe(
		"$as_app BEGIN; $claim \\gset\nRESET ROLE;" . q{
		SELECT md5(k::text) FROM idempotency_keys k ORDER BY scope, key}) . "\n" . $before =~ s/^\w{32}\n//gmrx;
	my $moving = start_commands($name, 'portable');
	wait_until($node, 'portable', sprintf $waiting, 1);
	$duplicate->query_until(qr/started/, "$as_app\n\\echo started\n$claim;\n");
	wait_until($node, 'portable', sprintf $waiting, 2);
	$owner->query_safe('COMMIT');
	$owner->quit;

	ok($moving->finish, "$name: the move succeeds");
	like(($duplicate->query('SELECT'))[0], qr/\A(?:in_progress)?\s*\z/x, "$name: the duplicate does not acquire");
	$duplicate->quit;
	check_move($name, 'portable', $edition, $before);
}

for my $move ([qw(portable extension)], [qw(extension portable)])
{
	local @ENV{qw(OLD NEW)} = @{$move};
	my ($old, $new) = @{$move};

	$node->safe_psql(
		$new, q{TRUNCATE idempotency.idempotency_keys, idempotency.policies;
		SELECT idempotency.revoke_access(role, level) FROM idempotency.access});
	ok(start_commands('to another server', 'postgres')->finish, "from $old to $new: the move succeeds");
	check_move("from $old to $new", $new, $new, contents($old));
}

done_testing();
