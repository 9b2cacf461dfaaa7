# Source transactions that are open or prepared while capture is installed or the load begins.
use v5.36;
use PostgreSQL::Test::Utils qw(system_or_bail);
use Replication::Test;
use Test::More;

my ($source_server, $target_server) = start_servers(target => 'wal_level = logical');

# With an epoch, 32-bit and 64-bit transaction ids differ.
$source_server->stop;
system_or_bail('pg_resetwal', '--epoch', 3, $source_server->data_dir);
$source_server->start;

sub flow_over ($name, $capture, @tables)
{
	my $flow = new_flow($name, capture => $capture);
	$flow->source->sql("CREATE TABLE $_ (n bigint)") for @tables;
	return $flow;
}

# Several transactions are open at any moment, and a keyless table shows each double or loss.
sub seam ($capture)
{
	my @tables = qw(t1 t2 t3 t4);
	my $flow = flow_over('seam', $capture, @tables);
	my @writers = map { $flow->source->start_writers(<<~"SQL", qw(--client 3)) } @tables;
		\\set pause random(1, 60)
		BEGIN;
		INSERT INTO $_ VALUES (txid_current());
		\\sleep :pause ms
		SAVEPOINT inner_part;
		INSERT INTO $_ VALUES (-txid_current());
		COMMIT;
		SQL
	$flow->add_table('public.t1')->start->sync;
	$flow->add_table("public.$_")->sync for @tables[ 1 .. $#tables ];
	$_->stop for @writers;
	$flow->converges('each change counts once, also in tables added to the running flow');
	return $flow->finish;
}

sub open_writer ($capture)
{
	my $flow = flow_over('early', $capture, 'first');
	$flow->source->sql('CREATE TABLE second (n int PRIMARY KEY)');
	for my $table (qw(first second))
	{
		my $writer = $flow->source->session("BEGIN; INSERT INTO $table VALUES (1)");
		my $pid = $writer->query_safe('SELECT pg_backend_pid()');
		$flow->add_table("public.$table");
		$flow->start if $table eq 'first';

		$flow->wait_until('the blocker to be named',
			sub { $flow->status('state, last_error') =~ /^waiting\|.*\b$pid\b/s });
		$flow->is($flow->source->error("SET lock_timeout = '10s'; INSERT INTO $table VALUES (2)"),
			'', "other writers of \"$table\" do not queue behind us");
		$writer->query_safe("INSERT INTO $table VALUES (3); COMMIT; INSERT INTO $table VALUES (4)");
		$writer->quit;
		$flow->converges("all rows of the open writer of \"$table\" arrive", [ "TABLE $table", "TABLE $table" ]);
	}
	return $flow->finish;
}

sub lock_holder ($capture)
{
	my $flow = flow_over('polite', $capture, 't');
	my $holder = $flow->source->session('BEGIN; LOCK t IN ROW EXCLUSIVE MODE');
	$flow->add_table('public.t')->start->wait_for_state('waiting');
	$flow->source->wait_for(q{SELECT count(*) > 0 FROM pg_locks WHERE relation = 't'::regclass AND NOT granted});
	$flow->is($flow->source->error(q{SET lock_timeout = '10s'; INSERT INTO t VALUES (1); UPDATE t SET n = 2}),
		'', 'the application writes while we wait for a lock');
	$holder->quit;
	$flow->converges('the flow starts once the lock is free');
	return $flow->finish;
}

sub cancelled_wait ($capture)
{
	my $flow = flow_over('cancelled', $capture, 't');
	$flow->source->sql(q{BEGIN; INSERT INTO t VALUES (1); PREPARE TRANSACTION 'forgotten'});
	$flow->add_table('public.t')->start;
	$flow->wait_until('the blocker to be named',
		sub { $flow->status('state, last_error') =~ /^waiting\|.*forgotten/s });
	$flow->finish;
	return $flow->source->sql(q{ROLLBACK PREPARED 'forgotten'});
}

sub one_cluster ($capture)
{
	my $flow = new_flow('neighbour', capture => $capture, source => $target_server->new_database('next_door'));
	$flow->source->sql('CREATE TABLE t AS SELECT generate_series(1, 100) AS n');
	$flow->add_table('public.t')->start->converges('a source in our own cluster does not wait for us');
	$flow->source->sql('DELETE FROM t WHERE n > 50');
	$flow->converges('and is followed');
	return $flow->finish;
}

sub two_phase_commit ($capture)
{
	my $flow = flow_over('prepared', $capture, 't');
	$flow->add_table('public.t')->start->sync;
	$flow->source->sql(<<~'SQL');
		BEGIN; INSERT INTO t VALUES (1); PREPARE TRANSACTION 'kept';
		BEGIN; INSERT INTO t VALUES (2); PREPARE TRANSACTION 'undone';
		INSERT INTO t VALUES (3);
		SQL
	$flow->converges('other changes pass prepared transactions');
	$source_server->restart;
	$flow->source->sql('INSERT INTO t VALUES (4)');
	$flow->converges('also after the source restarts');
	$flow->source->sql(q{COMMIT PREPARED 'kept'; ROLLBACK PREPARED 'undone'});
	$flow->is($flow->sync->target->sql('SELECT array_agg(n ORDER BY n) FROM t'), '{1,3,4}',
		'the committed one arrives');
	return $flow->finish;
}

# The worker has two connections.  The load gets its first, and dials its second while it waits.
sub refused_spare ()
{
	my $source = $source_server->new_database('scarce');
	my $owner = $source_server->new_owner($source, q{PASSWORD 'open sesame'});
	$source->as($owner)->sql('CREATE TABLE first (n int); CREATE TABLE second AS SELECT 1 AS n');
	my $flow = new_flow('scarce', capture => 'trigger', source => $source, user => $owner, password => 'open sesame');
	$flow->add_table('public.first')->start->sync;
	$source->wait_for("SELECT count(*) FROM pg_stat_activity WHERE usename = '$owner'", 2);

	my $writer = $source->session('BEGIN; INSERT INTO second VALUES (2)');
	$flow->pause->add_table('public.second');
	$source->wait_for("SELECT count(*) FROM pg_stat_activity WHERE usename = '$owner'", 0);
	$source->sql("ALTER ROLE $owner CONNECTION LIMIT 3");
	$flow->resume->wait_for_state('waiting');
	wait_until('a refusal', sub { $source_server->log_text =~ /too many connections for role "$owner"/ });

	my $log_size = length $target_server->log_text;
	$source->sql("ALTER ROLE $owner CONNECTION LIMIT -1");
	$writer->query_safe('COMMIT');
	$writer->quit;
	$flow->converges('a connection that was refused ahead of need is dialled again');
	unlike(substr($target_server->log_text, $log_size), qr/will retry/, 'and the refusal does not fail the load');
	return $flow->finish;
}

refused_spare();
for my $capture (captures())
{
	$_->($capture) for \&seam, \&open_writer, \&lock_holder, \&cancelled_wait, \&one_cluster, \&two_phase_commit;
}
done_testing();
