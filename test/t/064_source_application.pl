# Row security hides nothing from a flow unnoticed, and a flow does not get in the application's way.
use v5.36;
use Replication::Test;
use Test::More;

my ($source_server) = start_servers();

sub row_security ($capture)
{
	my $source = $source_server->new_database('secured');
	my $reader = $source_server->new_owner($source, 'REPLICATION');
	my $force = 'ALTER TABLE t FORCE ROW LEVEL SECURITY';
	my $unforce = 'ALTER TABLE t NO FORCE ROW LEVEL SECURITY';
	$source->as($reader)->sql(<<~"SQL");
		CREATE TABLE t (id int PRIMARY KEY, shown bool);
		INSERT INTO t VALUES (1, true), (2, false);
		ALTER TABLE t ENABLE ROW LEVEL SECURITY;
		CREATE POLICY see ON t USING (shown);
		$force;
		SQL
	my $flow = new_flow('secured', capture => $capture, source => $source, user => $reader)->add_table('public.t');
	$flow->refuses('start_flow', {}, qr/row-level security.*BYPASSRLS/s, 'a policy that would hide rows is refused');

	# It comes into force between the check and the load.
	$source->sql($unforce);
	my $start = $flow->call_text('start_flow');
	my $starter = $flow->target->session("BEGIN; SET client_min_messages = error; SELECT $start");
	$source->sql($force);
	$starter->query_safe('COMMIT');
	$starter->quit;
	$flow->fails_with(qr/row-level security/, 'the load fails rather than miss rows');
	$source->sql($unforce);
	$flow->resume->converges('all rows arrive without the policy');

	$source->sql($force);
	$flow->like($flow->call_error($_), qr/row-level security/, "$_ fails under it too") for qw(verify repair);
	$flow->is($flow->differences, '', 'and removes no hidden row');
	$source->sql("ALTER ROLE $reader BYPASSRLS; INSERT INTO t VALUES (3, false)");
	$flow->resume->converges('BYPASSRLS is the remedy');
	return $flow->finish;
}

my $WRITES = <<~'SQL';
	BEGIN ISOLATION LEVEL SERIALIZABLE;
	INSERT INTO keyless SELECT max(n) + 1 FROM keyless;
	UPDATE keyless SET n = n + 1;
	DELETE FROM keyless WHERE n = 2;
	UPDATE parted SET n = n + 1;
	COMMIT;
	SQL

sub application ($capture)
{
	my $flow = new_flow('gentle', capture => $capture);
	my $source = $flow->source;
	$source->sql(<<~'SQL');
		CREATE TABLE keyless (n int, spare int, other int);
		CREATE TABLE parted (part int, n int) PARTITION BY LIST (part);
		CREATE TABLE part_1 PARTITION OF parted FOR VALUES IN (1);
		INSERT INTO keyless VALUES (1);
		INSERT INTO parted VALUES (1, 1);
		CREATE PUBLICATION theirs FOR ALL TABLES WITH (publish = 'insert');
		SQL
	$flow->add_schema('public')->start->sync;
	$flow->is($source->error($WRITES), '', 'the application updates tables that have no key');

	# Nobody looks after the source while the flow is away.
	$flow->sync->pause;
	$flow->is($source->error(<<~"SQL"), '', 'it changes columns and partitions, and goes on writing');
		ALTER TABLE keyless RENAME other TO another;
		ALTER TABLE keyless DROP spare;
		CREATE TABLE part_2 PARTITION OF parted FOR VALUES IN (2);
		INSERT INTO parted VALUES (2, 1);
		$WRITES
		INSERT INTO keyless SELECT generate_series(10, 30000);
		SQL
	$flow->wait_until('the backlog to show', sub { $flow->status('source_backlog_bytes > 1000000') eq 't' });
	$flow->resume->converges('the flow catches up');

	$flow->finish;
	$flow->is($source->error($WRITES), '', 'it writes as before once the flow is gone');
	return $flow->is($source->sql('SELECT pubname FROM pg_publication'), 'theirs', 'and keeps its publication');
}

sub dropped_key ()
{
	my $flow = new_flow('stranded', capture => 'log');
	my $source = $flow->source;
	$source->sql('CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 1)');
	$flow->add_table('public.t')->start->sync->pause;
	$source->sql('ALTER TABLE t DROP CONSTRAINT t_pkey');
	$flow->wait_until('updates to work', sub { $source->error('UPDATE t SET n = 2') eq '' });
	$flow->is($flow->status('state'), 'paused', 'a flow that does not run mends a table that has lost its key');
	$source->sql('ALTER TABLE t ADD PRIMARY KEY (id); UPDATE t SET n = 3');
	$flow->resume->converges('and catches up');
	$flow->finish;
	return $flow->is($source->sql(q{SELECT relreplident FROM pg_class WHERE relname = 't'}), 'd', 'and restores its identity');
}

sub published_columns ()
{
	my $flow = new_flow('listed', capture => 'log');
	$flow->source->sql(<<~'SQL');
		CREATE TABLE t (id int PRIMARY KEY, n int, secret int);
		INSERT INTO t VALUES (1, 1, 1);
		CREATE PUBLICATION theirs FOR TABLE t (id, n);
		SQL
	$flow->add_table('public.t', filter => 'n > 0');
	$flow->refuses('start_flow', {}, qr/column list/, 'a replica identity that would break updates is refused');
	$flow->call('alter_table', source_table => 't', reset => ['filter'])->start->sync;
	$flow->call('alter_table', source_table => 't', filter => 'n > 0');
	$flow->fails_with(qr/column list/, 'also on a running flow');
	$flow->is($flow->source->error('UPDATE t SET n = 2'), '', 'updates still work');
	return $flow->finish;
}

# The application asks for a stronger lock just while the flow waits for its weaker one.
sub stronger_lock ($capture)
{
	my $flow = new_flow('stronger', capture => $capture);
	$flow->source->sql('CREATE TABLE t (n int)');
	my $writer = $flow->add_table('public.t')->start->sync->source->session('BEGIN; INSERT INTO t VALUES (1)');
	$flow->call('stop_flow');
	$writer->query_safe(<<~'SQL');
		DO $$ BEGIN
			WHILE NOT EXISTS (SELECT FROM pg_locks WHERE relation = 't'::regclass AND NOT granted) LOOP
				PERFORM pg_sleep(0.01);
			END LOOP;
			TRUNCATE t;
			INSERT INTO t VALUES (2);
		END $$; COMMIT
		SQL
	$writer->quit;
	$flow->wait_for_state('stopped')->is($flow->source->sql('TABLE t'), 2, 'removing capture causes no deadlock');
	return $flow->finish;
}

sub synchronous_standbys ()
{
	my $flow = new_flow('eager', capture => 'log');
	$flow->source->sql('CREATE TABLE t (id int PRIMARY KEY)');
	$flow->add_table('public.t');
	$source_server->configure(synchronous_standby_names => '*');
	$flow->refuses('start_flow', {}, qr/synchronous standby/, 'commits on the source are not made to wait for us');
	$source_server->configure(synchronous_standby_names => undef);
	return $flow->finish;
}

for my $capture (captures())
{
	$_->($capture) for \&row_security, \&application, \&stronger_lock;
}
dropped_key();
published_columns();
synchronous_standbys();
done_testing();
