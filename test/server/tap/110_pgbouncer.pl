# PgBouncer in transaction mode: no call may depend on its backend.
use strict;
use warnings;

use IdempotencyTest qw(start_node sqlstate);
use IPC::Run;
use PostgreSQL::Test::Utils qw(append_to_file);
use Test::More;
use Time::HiRes qw(usleep);

my $node = start_node('pooled');
my $directory = $node->host;
my $port = PostgreSQL::Test::Cluster::get_free_port();
my $user = $node->safe_psql('postgres', 'SELECT current_user');
my $pool = "host=$directory port=$port dbname=postgres user=$user";
my $settings = $node->basedir . '/pgbouncer.ini';

append_to_file($settings, <<"END");
[databases]
postgres = host=$directory port=${\ $node->port} user=$user
[pgbouncer]
unix_socket_dir = $directory
listen_port = $port
auth_type = any
pool_mode = transaction
default_pool_size = 3
END

local $ENV{PATH} = "$ENV{PATH}:/usr/sbin";
my $bouncer = IPC::Run::start([ 'pgbouncer', $settings ], '>&', $node->basedir . '/pgbouncer.log');
END { local $? = $?; $bouncer->kill_kill if $bouncer; }

# Send no SQL: a refused psql may exit before its input is written.
for (1 .. 10 * $PostgreSQL::Test::Utils::timeout_default)
{
	last if $node->psql('postgres', undef, connstr => $pool, stderr => \my $refusal) == 0;
	usleep(100_000);
}

sub pooled
{
	my ($sql) = @_;
	return $node->safe_psql('postgres', $sql, connstr => $pool);
}

my ($claimer, $token) = split /\|/x,
  pooled("SELECT pg_backend_pid(), token FROM idempotency.claim('shop', 'k', NULL, lease => '1 h')");

# The pool has one backend so far.  Occupy it, and the next call gets another.
my $occupier = $node->background_psql('postgres', extra_params => [ '-d', $pool ]);
is($occupier->query_safe('BEGIN; SELECT pg_backend_pid()'), $claimer, 'the claiming backend serves another client');
is($occupier->query_safe("SELECT outcome FROM idempotency.claim('shop', 'k', NULL)"),
	'in_progress', 'which inherits nothing from the claim');
isnt(pooled("SELECT pg_backend_pid() FROM idempotency.complete('shop', 'k', '$token', '42')"),
	$claimer, 'the claim is finished on another backend');
is($occupier->query_safe("SELECT outcome, result FROM idempotency.claim('shop', 'k', NULL); COMMIT"),
	'replay|42', 'and replays on the first');
$occupier->quit;
is(sqlstate($node, 'postgres', "SELECT idempotency.complete('shop', 'k', '$token', '42')", connstr => $pool),
	'ID005', 'a repeated finish is recognized');

# Claim, work and finish are three transactions, each on whatever backend is free.
pooled('CREATE TABLE charges (key integer)');
my $script = $node->basedir . '/charge.sql';
append_to_file(
	$script, q{
\set key random(1, 100)
SELECT outcome = 'acquired' AS acquired, quote_nullable(token) AS token
  FROM idempotency.claim('load', :key::text, NULL, lease => '1 h') \gset
\if :acquired
INSERT INTO charges VALUES (:key);
SELECT idempotency.complete('load', :key::text, :token);
\endif
});
$node->command_ok([ qw(pgbench -n -c 12 -t 100 --random-seed 1 -f), $script, $pool ], 'twelve clients share three backends');
is( pooled(
		q{SELECT count(*) > 90, count(*) - count(DISTINCT key), count(*) FILTER (WHERE outcome <> 'replay')
			FROM charges, idempotency.verify('load', key::text, NULL)}),
	't|0|0',
	'each key was charged once, and replays');
is(pooled("SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'"), 0, 'no lock stays with a pooled backend');

done_testing();
