# Purging without the worker, by the schedules in docs/operations.md.  The role
# "purger" is no superuser: it owns a database with the portable edition, and is
# an operator in one with the extension.
use strict;
use warnings;

use DocBlocks qw(doc_block source_text);
use IdempotencyTest qw(start_node wait_until);
use Test::More;
use WorkerTest qw(add_expired count_keys create_database);

my ($command) = doc_block('docs/operations.md', '* psql') =~ /\A(?:\*\ ){5}(.*)\n\z/x
  or die "the manual's crontab is not one line for every minute\n";

my $node = start_node('main', edition => 'none', preload => 0, conf => <<'CONF');
shared_preload_libraries = 'pg_cron'
cron.use_background_workers = on
CONF

sub as_purger
{
	my ($sql) = @_;
	return $node->safe_psql('postgres', $sql, extra_params => [qw(-U purger)]);
}

$node->safe_psql('postgres', 'CREATE EXTENSION pg_cron; CREATE ROLE purger LOGIN; ALTER DATABASE postgres OWNER TO purger');
as_purger(source_text('sql/portable.sql'));
create_database($node, 'shop');
$node->safe_psql('shop', q{SELECT idempotency.grant_access('purger', 'operator')});
$node->safe_psql($_, q{SELECT idempotency.first_time('s', 'live')}) for qw(postgres shop);

# cron gives the line to sh with a bare environment, and mails any output.
add_expired($node, 'shop', 25_000);
unlike($command, qr/%/x, 'the crontab line has no %, which cron would replace');
$node->command_checks_all(
	[ 'env', '-i', "PATH=$ENV{PATH}", 'PGHOST=' . $node->host, 'PGPORT=' . $node->port,
		'sh', '-c', $command ],
	0, [qr/\A\z/x], [qr/\A\z/x], 'it runs silently');
is(count_keys($node, 'shop'), 1, 'and leaves only the live record');

sub check_job
{
	my ($database, $recipe) = @_;

	add_expired($node, $database, 25_000);
	my $job = as_purger($recipe);
	is($node->safe_psql('postgres', 'SELECT schedule, username, database FROM cron.job'),
		"* * * * *|purger|$database", "$database: pg_cron accepts the job");

	# Have it run at the next start, to spare the wait for a full minute.
	$node->safe_psql('postgres', "SELECT cron.alter_job($job, schedule => '\@reboot')");
	$node->restart;
	wait_until($node, 'postgres',
		"SELECT count(*) > 0 FROM cron.job_run_details WHERE jobid = $job AND status = 'succeeded'");
	is(count_keys($node, $database), 1, "$database: and the job leaves only the live record");
	$node->safe_psql('postgres', 'DELETE FROM cron.job');
	return;
}

$node->safe_psql('postgres', doc_block('docs/operations.md', 'ON SCHEMA cron'));
check_job('postgres', doc_block('docs/operations.md', 'cron.schedule('));

$node->safe_psql('postgres', 'GRANT EXECUTE ON FUNCTION cron.schedule_in_database TO purger');
check_job('shop', doc_block('docs/operations.md', 'cron.schedule_in_database('));

# Now that the role may, the script schedules the purge by itself.
my $jobs = 'SELECT jobname, schedule, username, command FROM cron.job';
my $remove = doc_block('docs/editions.md', '-- remove.sql');

sub run_script
{
	my ($role) = @_;

	$node->psql('postgres', source_text('sql/portable.sql'), on_error_die => 1, stderr => \my $notices, extra_params => [ '-U', $role ]);
	return $notices;
}

for my $before (q{}, source_text('sql/released/portable--1.1.sql'))
{
	as_purger($remove);
	is($node->safe_psql('postgres', $jobs), q{}, 'removing the edition leaves no job');
	as_purger($before);
	like(run_script('purger'), qr/NOTICE:\s+scheduled/x, 'the script says that it schedules the purge');
	is(run_script('purger'), q{}, 'once');
	is($node->safe_psql('postgres', $jobs),
		'idempotency-purge|* * * * *|purger|SELECT idempotency.purge(100000) WHERE idempotency.needs_purging()', 'as its own role');
}

as_purger($remove . source_text('sql/released/portable--1.1.sql'));
like(run_script($node->safe_psql('postgres', 'SELECT current_user')), qr/did\ not\ schedule.*purger/x,
	'a superuser does not get a job that runs the owner\'s code');
as_purger($remove);
$node->safe_psql('postgres', 'REVOKE USAGE ON SCHEMA cron FROM purger');
like(run_script('purger'), qr/did\ not\ schedule.*permission\ denied/x, 'a role that may not schedule installs all the same');
is($node->safe_psql('postgres', $jobs), q{}, 'and neither leaves a job');

$node->stop;
done_testing();
