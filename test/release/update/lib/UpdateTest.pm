# What the tests of an update share: databases of an old release or of this one,
# and ways to compare them.  FROM names the old one, by default the latest.
package UpdateTest;

use strict;
use warnings;

use Exporter qw(import);
use IdempotencyTest qw(source_path start_node wait_until);
use IPC::Run;
use PostgreSQL::Test::Utils qw(append_to_file slurp_file);

our @EXPORT_OK = qw(
  start_server new_database catalog rights start_waiting finish
  @EDITIONS %INSTALL_OLD %INSTALL %UPDATE $FROM $RELEASE);

our @EDITIONS = qw(extension portable);
our ($RELEASE) = slurp_file(source_path('extension/pg_idempotency.control')) =~ /default_version\ =\ '(.*)'/x;

our $FROM = $ENV{FROM} // (map { /--([\d.]+)[.]sql\z/x } glob source_path('sql/released/portable--*'))[-1];

my $portable = "SET client_min_messages = warning;\n" . slurp_file(source_path('sql/portable.sql'));

our %INSTALL_OLD = (
	extension => "CREATE EXTENSION pg_idempotency VERSION '$FROM';",
	portable => slurp_file(source_path("sql/released/portable--$FROM.sql")));
our %INSTALL = (extension => 'CREATE EXTENSION pg_idempotency;', portable => $portable);
our %UPDATE = (extension => 'ALTER EXTENSION pg_idempotency UPDATE;', portable => $portable);

# A server with a role for each edition to belong to, named after it.  Only the
# extension's is a superuser.
sub start_server
{
	my ($name) = @_;
	my $node = start_node(
		$name,
		edition => 'none',
		init => [ extra => [ '--encoding=UTF8', '--no-locale' ] ],
		conf => "idempotency.purge_interval = 0\nmax_connections = 30");

	$node->safe_psql('postgres', 'CREATE ROLE extension SUPERUSER; CREATE ROLE portable');
	return $node;
}

# Creates a database for an edition's role, which then runs a script in it.
sub new_database
{
	my ($node, $edition, $name, $script) = @_;
	my $database = "${edition}_$name";

	$node->safe_psql('postgres', "CREATE DATABASE $database OWNER $edition");
	$node->safe_psql($database, "SET ROLE $edition; $script");
	return $database;
}

# A line for each object of the schema, with all that defines it.
sub catalog
{
	my ($node, $database) = @_;

	return [ sort split /\n/x, $node->safe_psql($database, <<'SQL') ];
SET search_path = pg_catalog;
SELECT o.type, o.identity, obj_description(objid, classid::regclass::name),
       coalesce(proowner, relowner, typowner)::regrole, coalesce(proacl, relacl, typacl),
       ARRAY(SELECT initprivs::text FROM pg_init_privs WHERE (classoid, objoid) = (classid, objid) ORDER BY objsubid),
       (SELECT count(*) FROM pg_depend e WHERE (e.classid, e.objid, e.deptype) = (d.classid, d.objid, 'e')),
       md5(pg_get_functiondef(p.oid)), md5(pg_get_viewdef(c.oid)), reloptions,
       ARRAY(SELECT (attname, atttypid::regtype, attcollation, attnotnull, attacl, col_description(attrelid, attnum))
               FROM pg_attribute WHERE attrelid IN (c.oid, typrelid) AND attnum > 0 ORDER BY attnum),
       ARRAY(SELECT pg_get_indexdef(indexrelid) FROM pg_index WHERE indrelid = c.oid
             UNION SELECT pg_get_triggerdef(oid) FROM pg_trigger WHERE tgrelid = c.oid
             UNION SELECT pg_get_constraintdef(oid) FROM pg_constraint WHERE conrelid = c.oid ORDER BY 1)
  FROM pg_depend d
       LEFT JOIN pg_proc p ON (p.tableoid, p.oid) = (classid, objid)
       LEFT JOIN pg_class c ON (c.tableoid, c.oid) = (classid, objid)
       LEFT JOIN pg_type t ON (t.tableoid, t.oid) = (classid, objid),
       pg_identify_object(classid, objid, 0) o
 WHERE refclassid = 'pg_namespace'::regclass AND refobjid = 'idempotency'::regnamespace;
SELECT nspowner::regrole, nspacl FROM pg_namespace WHERE nspname = 'idempotency';
SELECT extversion, extconfig::regclass[] FROM pg_extension WHERE extname = 'pg_idempotency';
SQL
}

# A line "ROLE NAME PRIVILEGE" for each right of a role other than the owner.
sub rights
{
	my ($node, $database) = @_;

	return [ sort split /\n/x, $node->safe_psql($database, <<'SQL') ];
SELECT concat_ws(' ', replace(grantee::regrole::text, '-', 'PUBLIC'), name, privilege_type, CASE WHEN is_grantable THEN '*' END)
  FROM (SELECT pronamespace, proname, proowner, coalesce(proacl, acldefault('f', proowner)) FROM pg_proc
        UNION ALL SELECT relnamespace, relname, relowner, relacl FROM pg_class
        UNION ALL SELECT relnamespace, relname || '.' || attname, relowner, attacl
                    FROM pg_class c JOIN pg_attribute ON attrelid = c.oid
        UNION ALL SELECT oid, nspname, nspowner, nspacl FROM pg_namespace) objects (home, name, owner, acl),
       aclexplode(acl)
 WHERE home = 'idempotency'::regnamespace AND grantee <> owner
SQL
}

# Starts a script in a session of its own, and returns once that waits for a
# lock, or for the kind of event given.
sub start_waiting
{
	my ($node, $database, $script, $event) = @_;
	my $session = { output => q{} };
	my $name = "$session";

	$event //= 'Lock';
	$session->{run} = IPC::Run::start(
		[ qw(psql -XqAt -v ON_ERROR_STOP=1 -v VERBOSITY=sqlstate -d), $node->connstr($database) . " application_name=$name",
			'-f', script_file($node, $script) ],
		'>&', \$session->{output});
	wait_until($node, $database,
		"SELECT count(*) = 1 FROM pg_stat_activity WHERE application_name = '$name' AND wait_event_type = '$event'");
	return $session;
}

# Waits for such a session to end, and returns its output and errors.
sub finish
{
	my ($session) = @_;

	$session->{run}->finish;
	return $session->{output} =~ s/^psql:\S+\ //gmrx =~ s/\A\s+|\s+\z//grx;
}

my $files = 0;

sub script_file
{
	my ($node, $script) = @_;
	my $path = $node->basedir . '/script' . ++$files;

	append_to_file($path, $script);
	return $path;
}

1;
