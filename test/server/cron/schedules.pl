# Purging without the worker, by the schedules in docs/operations.md.
use strict;
use warnings;

use DocBlocks qw(doc_block);
use IdempotencyTest qw(start_node wait_until);
use Test::More;
use WorkerTest qw(add_expired count_keys create_database);

my $pg_cron = doc_block('docs/operations.md', 'cron.schedule');
my ($command) = doc_block('docs/operations.md', '* psql') =~ /\A(?:\*\ ){5}(.*)\n\z/x
  or die "the manual's crontab is not one line for every minute\n";

my $node = start_node('main', edition => 'none', preload => 0, conf => <<'CONF');
shared_preload_libraries = 'pg_cron'
cron.use_background_workers = on
CONF
create_database($node, 'shop');
$node->safe_psql('postgres', 'CREATE EXTENSION pg_cron; CREATE ROLE purger LOGIN');
$node->safe_psql('shop', q{SELECT idempotency.grant_access('purger', 'operator')});
$node->safe_psql('shop', q{SELECT idempotency.first_time('s', 'live')});

# cron gives the line to sh with a bare environment, and mails any output.
add_expired($node, 'shop', 25_000);
unlike($command, qr/%/x, 'the crontab line has no %, which cron would replace');
$node->command_checks_all(
	[ 'env', '-i', "PATH=$ENV{PATH}", 'PGHOST=' . $node->host, 'PGPORT=' . $node->port,
		'sh', '-c', $command ],
	0, [qr/\A\z/x], [qr/\A\z/x], 'it runs silently');
is(count_keys($node, 'shop'), 1, 'and leaves only the live record');

# Have the job run at the next start, to spare the wait for a full minute.
add_expired($node, 'shop', 25_000);
$node->safe_psql('postgres', $pg_cron);
is($node->safe_psql('postgres', 'SELECT schedule, username FROM cron.job'),
	'* * * * *|purger', 'pg_cron accepts the job');
$node->safe_psql('postgres', q{SELECT cron.alter_job(jobid, schedule => '@reboot') FROM cron.job});
$node->restart;
wait_until($node, 'postgres',
	q{SELECT count(*) > 0 FROM cron.job_run_details WHERE status = 'succeeded'});
is(count_keys($node, 'shop'), 1, 'and the job leaves only the live record');

$node->stop;
done_testing();
