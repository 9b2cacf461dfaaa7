# What is particular to trigger capture: order, purging, rights, and the application's writes.
use v5.36;
use Replication::Test;
use Test::More;

my ($source_server) = start_servers(source => 'wal_level = replica');
my $TABLE = q{CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'first'), (2, 'first');};

# More than a log takes before the triggers turn to another.
my $BULK = q{INSERT INTO t SELECT max(id) + generate_series(1, 6000), repeat('x', 1000) FROM t;};

sub running_flow ($name, $setup = $TABLE, %options)
{
	my $flow = new_flow($name, capture => 'trigger', %options);
	$flow->source->sql($setup);
	return $flow->add_schema('public')->start->sync;
}

sub schema_of ($flow)
{
	return $flow->status(q{max(name) FILTER (WHERE kind = 'schema')}, 'source_objects');
}

sub entries ($flow)
{
	return $flow->source->sql('SELECT count(leaf) FROM ' . schema_of($flow) . '.entries');
}

sub events ($flow, $kind)
{
	return $flow->status("count(*) FILTER (WHERE event = '$kind')", 'events');
}

sub wait_for_purge ($flow, $left = 0)
{
	return $flow->wait_until('the logs to be purged', sub { entries($flow) == $left });
}

sub commit_order ()
{
	my $flow = running_flow('late');
	my $early = $flow->source->session(q{BEGIN; INSERT INTO t VALUES (10, 'written first')});
	$flow->source->sql(q{INSERT INTO t VALUES (11, 'committed first')});
	$flow->converges('a later writer passes an open one');
	$early->query_safe('COMMIT');
	$early->quit;
	$flow->converges('whose row arrives when it commits');
	return $flow->finish;
}

sub row_order ($mode, $query, $expected)
{
	my $flow = running_flow('overtaken', $TABLE, write_mode => $mode)->pause;
	my $older = $flow->source->session(q{BEGIN; UPDATE t SET v = 'other row' WHERE id = 2});
	$flow->source->sql(q{UPDATE t SET v = 'younger' WHERE id = 1});
	$older->query_safe(q{UPDATE t SET v = 'older' WHERE id = 1; COMMIT});
	$older->quit;
	$flow->is($flow->resume->sync->target->sql($query), $expected, "the last to write a row wins under $mode");
	return $flow->finish;
}

sub purging ()
{
	my $flow = running_flow('purged');
	my $schema = schema_of($flow);
	my $open = $flow->source->session(q{BEGIN; INSERT INTO t VALUES (-1, 'open')});
	for my $round (1 .. 3)
	{
		$flow->source->sql($BULK);
		$flow->converges("round $round passes an open writer");
	}
	wait_for_purge($flow, 6000);
	$open->query_safe('COMMIT');
	$open->quit;
	$flow->converges('whose log was spared while the others were purged');

	wait_for_purge($flow)->wait_until('no backlog', sub { $flow->status('source_backlog_bytes') eq '0' });
	$flow->is($flow->source->sql(<<~"SQL"), 't', 'the logs give their room back');
		SELECT sum(pg_total_relation_size(oid)) < 100000 FROM pg_class
		WHERE relnamespace = '$schema'::regnamespace AND relname ~ '^log'
		SQL
	$flow->source->sql('VACUUM FULL');
	$flow->converges('the source may be vacuumed');
	$flow->is(events($flow, 'gap') + events($flow, 'reconcile'), 0, 'and nothing was ever read again');
	return $flow->finish;
}

sub two_flows ()
{
	my $quick = running_flow('quick');
	my $slow = new_flow('slow', capture => 'trigger', source => $quick->source);
	$slow->add_table('public.t')->start->sync->pause;
	$quick->source->sql($BULK);
	wait_for_purge($quick->sync);
	$slow->is(entries($slow), 6000, 'a paused flow keeps what another has purged');
	$slow->wait_until('the backlog to show', sub { $slow->status('source_backlog_bytes > 6000000') eq 't' });

	$quick->drop->source->sql('DELETE FROM t WHERE id % 2 = 0');
	$slow->resume->converges('and gets all changes, also after the other is dropped');
	$slow->is(events($slow, 'gap') + events($slow, 'reconcile'), 0, 'without reading the table again');
	return $slow->finish;
}

# The paused flow cannot see any of this happen, and %1$s is its schema.
sub tampering ()
{
	my $change = q{UPDATE t SET v = v || '+'};
	my $trigger = 'ALTER TABLE t %s TRIGGER %%1$s';
	my $inert = q{CREATE OR REPLACE FUNCTION %1$s.log_binary() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END'};
	my @cases = (
		[ 'a trigger that was disabled for a moment', 'reconcile', sprintf "$trigger; $change; $trigger", 'DISABLE', 'ENABLE ALWAYS' ],
		[ 'a trigger that replicas pass', 'reconcile', sprintf "$trigger; SET session_replication_role = replica; $change", 'ENABLE' ],
		[ 'a dropped trigger', 'reconcile', "DROP TRIGGER %1\$s ON t; $change" ],
		[ 'a dropped TRUNCATE trigger', 'reconcile', q{DROP TRIGGER %1$s_truncate ON t; TRUNCATE t; INSERT INTO t VALUES (1, 'new')} ],
		[ 'a log emptied by hand', 'gap', 'TRUNCATE %1$s.log_0, %1$s.log_1, %1$s.log_2' ],
		[ 'an altered log', 'gap', 'ALTER TABLE %1$s.log_2 SET UNLOGGED' ],
		[ 'a replaced function', 'gap', "$inert; $change" ],
		[ 'a dropped schema', 'gap', "DROP SCHEMA %1\$s CASCADE; $change" ]);

	my $flow = running_flow('tampered');
	for my $case (@cases)
	{
		my ($what, $event, $sql) = @$case;
		my $before = events($flow, $event);
		$flow->pause->source->sql("$change; " . sprintf($sql, schema_of($flow)) . "; $change");
		$flow->resume->converges("$what is healed");
		$flow->is(events($flow, $event), $before + 1, "and recorded as a $event");
	}

	$flow->source->sql('ALTER TABLE t SET UNLOGGED');
	$flow->fails_with(qr/unlogged/, 'a table that a crash would empty unseen is refused');
	return $flow->finish;
}

# Its sequence shows whether any of its code has run, even in a transaction that failed.
sub replace_schema ($flow)
{
	my $schema = schema_of($flow);
	$flow->source->sql(<<~"SQL");
		BEGIN;
		DROP SCHEMA $schema CASCADE;
		CREATE SCHEMA $schema AUTHORIZATION stranger;
		SET ROLE stranger;
		SET search_path = $schema;
		CREATE SEQUENCE runs;
		CREATE TABLE log_0 (xid xid8, lsn pg_lsn, time timestamptz, leaf oid, filenode oid, kind "char", images bytea);
		CREATE TABLE log_1 (LIKE log_0);
		CREATE TABLE log_2 (LIKE log_0);
		CREATE VIEW entries AS TABLE log_0;
		CREATE VIEW state AS SELECT pg_current_snapshot() AS purged, 0::int8 AS latest_purged, 0 AS log, now() AS since,
			nextval('runs') AS seal;
		CREATE FUNCTION log_binary() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
		CREATE FUNCTION log_text() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
		COMMIT;
		SQL
	return $schema;
}

sub namesake ()
{
	my $flow = running_flow('namesake', "$TABLE CREATE ROLE stranger");
	my $schema = replace_schema($flow);
	$flow->source->sql(q{UPDATE t SET v = 'later'});
	$flow->fails_with(qr/schema $schema belongs to role stranger/, q{another role's schema of the same name stops the flow});
	$flow->call('stop_flow')->wait_until('capture to be forgotten', sub { schema_of($flow) eq '' });
	$flow->start->converges('which takes another name when it starts again');
	$flow->is($flow->source->sql("SELECT is_called FROM $schema.runs"), 'f', 'that schema was neither used nor dropped');
	$flow->source->sql("DROP SCHEMA $schema CASCADE");
	return $flow->finish;
}

sub application_writes ()
{
	my $flow = running_flow('application', <<~"SQL");
		$TABLE
		CREATE ROLE clerk LOGIN;
		GRANT ALL ON t TO clerk;
		CREATE SCHEMA traps AUTHORIZATION clerk;
		CREATE PUBLICATION everything FOR ALL TABLES;
		ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO clerk, PUBLIC;
		ALTER DEFAULT PRIVILEGES GRANT ALL ON FUNCTIONS TO clerk;
		ALTER DEFAULT PRIVILEGES GRANT ALL ON SCHEMAS TO clerk, PUBLIC;
		SQL
	my $schema = schema_of($flow);
	$flow->is($flow->source->sql(<<~"SQL"), 'f|f|f', 'default privileges give nobody a right on what we create');
		SELECT has_schema_privilege('clerk', '$schema', 'USAGE, CREATE'),
			(SELECT bool_or(has_table_privilege('clerk', oid, 'SELECT, INSERT, UPDATE, TRUNCATE')) FROM pg_class
				WHERE relnamespace = '$schema'::regnamespace AND relkind <> 'i'),
			(SELECT bool_or(has_function_privilege('clerk', oid, 'EXECUTE')) FROM pg_proc
				WHERE pronamespace = '$schema'::regnamespace)
		SQL
	$flow->is($flow->target->sql(q{SELECT count(*) FROM replication.browse('application')}), 1, 'browse leaves it out');

	my $clerk = $flow->source->as('clerk')->session(<<~'SQL');
		CREATE FUNCTION traps.clock_timestamp() RETURNS timestamptz LANGUAGE sql AS $$SELECT to_timestamp(1 / 0)$$;
		CREATE FUNCTION traps.byteacat(bytea, bytea) RETURNS bytea LANGUAGE sql AS $$SELECT 'wrong'::bytea$$;
		SET search_path = traps, pg_catalog, public; SET client_encoding = LATIN1;
		SET DateStyle = 'SQL, DMY'; SET extra_float_digits = -10; SET IntervalStyle = sql_standard;
		SQL
	my @steps = (
		[ 'a character that the client cannot take', 'SELECT', q{UPDATE t SET v = U&'\6F22' WHERE id = 1} ],
		[ 'a renamed column', 'ALTER TABLE t RENAME v TO w', q{UPDATE t SET w = w || '"\,)'} ],
		[ 'a column without a binary form', 'ALTER TABLE t ADD acl aclitem', q{UPDATE t SET acl = 'postgres=r/postgres'} ],
		[   'columns whose text depends on settings',
			'ALTER TABLE t ADD day date, ADD ratio float8, ADD span interval',
			q{UPDATE t SET day = '2020-03-04', ratio = pi(), span = make_interval(days => -1, hours => -2)}
		],
		[ 'a dropped column', 'ALTER TABLE t DROP w', 'INSERT INTO t (id) VALUES (3); DELETE FROM t WHERE id = 1' ]);
	for my $step (@steps)
	{
		my ($what, $ddl, $write) = @$step;
		$flow->source->sql($ddl);
		$clerk->query_safe($write);
		$flow->converges("a writer without rights goes on with $what");
	}
	$clerk->quit;
	wait_for_purge($flow);
	return $flow->finish;
}

# They write different tables, so only what we add could make them conflict or wait.
sub serializable_writers ()
{
	my @tables = qw(a b c);
	my $flow = running_flow('serial', join '', map { "CREATE TABLE $_ AS SELECT 0 AS n, '' AS pad;" } @tables);
	my @writers = map { $flow->source->start_writers(<<~"SQL", qw(--rate 200 --verbose-errors)) } @tables;
		BEGIN ISOLATION LEVEL SERIALIZABLE;
		UPDATE $_ SET n = n + 1, pad = repeat('x', 5000);
		\\sleep 2 ms
		COMMIT;
		SQL
	my %logs;
	my $state = 'SELECT log FROM ' . schema_of($flow) . '.state';
	$flow->wait_until('the logs to turn', sub { $logs{ $flow->source->sql($state) } = 1; keys %logs == 3 });
	$_->stop for @writers;
	$flow->converges('serializable writers never fail while we read and purge');
	$flow->is(events($flow, 'gap') + events($flow, 'reconcile'), 0, 'and none of their rows is missed');
	return $flow->finish;
}

sub layouts_in_backlog ()
{
	my $flow = running_flow('versions', $TABLE, write_mode => 'append')->pause;
	$flow->source->sql(<<~'SQL');
		UPDATE t SET v = 'second' WHERE id = 1;
		ALTER TABLE t ADD acl aclitem;
		UPDATE t SET v = 'third', acl = 'postgres=r/postgres' WHERE id = 1;
		ALTER TABLE t RENAME v TO w;
		UPDATE t SET w = 'fourth' WHERE id = 1;
		SQL
	$flow->is(
		$flow->resume->sync->target->sql(q{SELECT array_agg(w ORDER BY change_seq), count(acl) FROM t WHERE id = 1}),
		'{first,second,third,fourth}|2', 'no version is lost across a new and a renamed column');
	$flow->finish;

	# Images from before and after have the same number of fields, of the same types.
	$flow = running_flow('lookalike')->pause;
	$flow->source->sql(<<~'SQL');
		UPDATE t SET v = 'must not reach w';
		BEGIN; SAVEPOINT s; ALTER TABLE t DROP v, ADD w text; RELEASE s; COMMIT;
		UPDATE t SET w = 'new' WHERE id = 1;
		SQL
	$flow->resume->converges('a dropped column is not taken for a new one', [ 'TABLE t', 'SELECT id, w FROM t' ]);
	return $flow->finish;
}

sub plain_owner ()
{
	my $database = $source_server->new_database('plain');
	my $role = $source_server->new_owner($database);
	my $flow = new_flow('plain', source => $database, user => $role);
	$database->as($role)->sql($TABLE);
	$database->sql("CREATE TABLE theirs (n int); GRANT SELECT ON theirs TO $role");

	$flow->add_schema('public');
	my $warnings = $flow->target->sql(q{SELECT problem FROM replication.check_flow('plain') WHERE severity = 'warning'});
	$flow->like($warnings, qr/^compare .* trigger capture is not possible: .*does not own/m, 'auto says why triggers will not do');
	$flow->like($warnings, qr/^compare .* log capture is not possible: wal_level/m, 'and why the log will not');

	$database->sql("ALTER TABLE theirs OWNER TO $role");
	$flow->start->sync->source->sql(q{UPDATE t SET v = 'changed'; INSERT INTO theirs VALUES (1)});
	$flow->converges('a plain owner is enough');
	$flow->is($flow->status('capture'), 'trigger', 'for auto to take triggers');
	$flow->like(
		$flow->target->error(q{SELECT replication.create_flow('logged', 'plain', capture => 'log')}),
		qr/wal_level.*HINT:.*trigger/s, 'log capture is refused there, with triggers as the way out');

	$flow->call('remove_table', source_table => 'public.theirs')->sync;
	$flow->is($database->sql(q{SELECT count(*) FROM pg_trigger WHERE tgrelid = 'theirs'::regclass}),
		0, 'a removed table loses its triggers');
	$database->as($role)->sql($flow->pause->status(q{string_agg(removal_sql, ';')}, 'source_objects'));
	$flow->is($flow->leftovers, '', 'the listed SQL removes everything');
	return $flow->finish;
}

commit_order();
row_order(mirror => 'SELECT v FROM t WHERE id = 1', 'older');
row_order(append => 'SELECT array_agg(v ORDER BY change_seq) FROM t WHERE id = 1', '{first,younger,older}');
$_->() for \&purging, \&two_flows, \&tampering, \&namesake, \&application_writes, \&serializable_writers;
$_->() for \&layouts_in_backlog, \&plain_owner;
done_testing();
