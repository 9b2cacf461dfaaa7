# An idle source, a transaction far larger than memory, and timeouts shorter than the work.
use v5.36;
use List::Util qw(max);
use PostgreSQL::Test::Utils qw(slurp_file);
use Replication::Test;
use Test::More;

my ($source_server) = start_servers(
	source => "wal_sender_timeout = '4s'",
	target => "shared_buffers = '16MB'\nreplication.window_memory = '4MB'\nreplication.comparison_interval = '1s'");

my $WIDE_ROWS = q{INSERT INTO %s SELECT n, repeat(md5(n::text), 16) FROM generate_series(1, %d) n;};

sub idle_source ()
{
	my $flow = new_flow('idle', capture => 'log');
	my $elsewhere = $source_server->new_database('elsewhere');
	$flow->source->sql('CREATE TABLE t (n int PRIMARY KEY)');
	$flow->add_table('public.t')->start->sync;

	for my $database ($flow->source, $elsewhere)
	{
		my $end = $database->sql('CREATE TABLE noise AS SELECT generate_series(1, 50000); SELECT pg_current_wal_lsn()');
		my $passed =
		  "SELECT confirmed_flush_lsn >= '$end' FROM pg_replication_slots WHERE database = current_database()";
		$flow->wait_until('the slot to pass writes in ' . $database->name, sub { $flow->source->sql($passed) eq 't' });
		$flow->is($flow->target->sql("SELECT split_part(position, ' ', 2)::pg_lsn >= '$end' FROM replication.flow_states"),
			't', 'the position was stored before the slot moved');
	}

	# The slot must not pass a change that the target has not stored.
	my $holder = $flow->target->session('BEGIN; LOCK t');
	$flow->source->sql('INSERT INTO t VALUES (1)');
	$flow->wait_for_blocker;
	$elsewhere->sql('INSERT INTO noise TABLE noise');
	outlast_sender_timeout($flow);
	$flow->target->server->crash_and_restart;
	$holder->quit;
	$flow->converges('the slot advances over other writes, and not over ours', [ 'TABLE t', 'TABLE t' ]);
	return $flow->finish;
}

sub outlast_sender_timeout ($flow)
{
	my $start = $flow->source->sql('SELECT now()');
	return $flow->source->wait_for(
		"SELECT now() > timestamptz '$start' + 1.1 * current_setting('wal_sender_timeout')::interval");
}

sub peak_megabytes ($pid)
{
	return slurp_file("/proc/$pid/status") =~ /^VmHWM:\s*(\d+) kB/m
	  ? $1 / 1024
	  : die "no peak memory for process $pid\n";
}

# About 240 MB of rows, for a worker that may use 4 MB for them.
sub huge_transaction ($capture)
{
	my $flow = new_flow('huge', capture => $capture);
	$flow->source->sql('CREATE TABLE keyed (id int PRIMARY KEY, v text); CREATE TABLE keyless (id int, v text)');
	$flow->add_schema('public')->start->sync;

	my $holder = $flow->target->session('BEGIN; LOCK keyed, keyless IN SHARE MODE');
	$flow->source->sql(
		join ' ', 'BEGIN;',
		(map { sprintf $WIDE_ROWS, $_, 200_000 } qw(keyed keyless)),
		'UPDATE keyed SET id = -id WHERE id % 10 = 0; DELETE FROM keyless WHERE id % 10 = 1; COMMIT');
	$flow->wait_for_blocker;
	outlast_sender_timeout($flow);
	$holder->quit;

	$flow->converges('it arrives though the target was blocked for longer than wal_sender_timeout');
	unlike($source_server->log_text, qr/due to replication timeout/, 'without a restart of the stream');
	cmp_ok(max(map { peak_megabytes($_) } $flow->worker_pids) // 'inf', '<', 100, 'memory stays bounded');
	return $flow->finish;
}

# A reconcile looks for the rejects that it makes up for, and then waits to write a row.
sub many_rejects ()
{
	my $flow = new_flow('rejects', capture => 'compare', on_error => 'quarantine');
	$flow->source->sql(<<~'SQL');
		CREATE TABLE t (id int PRIMARY KEY, n text);
		INSERT INTO t SELECT generate_series(1, 100000), '1' UNION ALL SELECT 0, 'x'
		SQL
	$flow->add_table('t', write_mode => 'soft_delete', projection => 'id, n::int')->start->sync->pause;
	$flow->target->sql(
		'ALTER TABLE replication.rejected_rows SET (autovacuum_enabled = off); ANALYZE replication.rejected_rows');
	$flow->source->sql(q{UPDATE t SET n = 'x' WHERE id % 10 = 1; UPDATE t SET n = '2' WHERE id = 2});

	my $holder = $flow->target->session('BEGIN; SELECT FROM t WHERE id = 2 FOR UPDATE');
	$flow->resume->wait_for_blocker;
	cmp_ok(max(map { peak_megabytes($_) } $flow->worker_pids) // 'inf', '<', 100, 'a reject does not make memory grow');
	$holder->quit;
	$flow->is($flow->sync->sync->target->sql('SELECT count(*) FROM replication.rejects'),
		10_001, 'nor do many that the statistics lack hold it up');
	return $flow->finish;
}

# Of the memory that a flow worker keeps for as long as it runs.
sub lasting_bytes ($flow)
{
	my $server = $flow->target->server;
	my ($pid) = $flow->sync->worker_pids;
	my $seen = length $server->log_text;
	$flow->target->sql("SELECT pg_log_backend_memory_contexts($pid)");
	return wait_until('the report',
		sub { (substr($server->log_text, $seen) =~ /\[$pid\].* replication run: .* (\d+) used/)[0] });
}

sub long_life ($capture)
{
	my $flow = new_flow('lasting', capture => $capture);
	$flow->source->sql(join '', map { "CREATE TABLE t$_ (id int PRIMARY KEY);" } 1 .. 10);
	$flow->add_schema('public')->start->sync;
	my @bytes;
	for my $rounds (2, 8)
	{
		for (1 .. $rounds)
		{
			$flow->source->sql('TRUNCATE t1');
			$flow->call('repair', source_table => 't2');
		}
		push @bytes, lasting_bytes($flow);
	}
	cmp_ok($bytes[1] - $bytes[0], '<', 400, 'following DDL and repairing leave nothing in memory');
	return $flow->finish;
}

sub many_triggers ()
{
	my $count = 200;
	my $flow = new_flow('many', capture => 'trigger');
	$flow->source->sql(join '', map { "CREATE TABLE t$_ (id int);" } 1 .. $count);
	$flow->add_schema('public')->start->sync;

	# A session reports what it has read when it ends, at the latest.
	my $read_so_far = sub {
		$flow->pause->source->wait_for('SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()', 1);
		$flow->source->sql(q{SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_sys_tables WHERE relname = 'pg_trigger'});
	};
	my $before = $read_so_far->();
	$flow->resume->sync;
	cmp_ok($read_so_far->() - $before, '<', $count**2, 'a look at the catalog reads not all triggers for each table');
	return $flow->finish;
}

sub impatient_role ($capture)
{
	my $source = $source_server->new_database('impatient');
	my $owner = $source_server->new_owner($source, 'REPLICATION');
	$source->as($owner)->sql('CREATE TABLE t (id int PRIMARY KEY, v text);' . sprintf $WIDE_ROWS, 't', 50_000);
	$source->sql("ALTER ROLE $owner SET $_ = '500ms'")
	  for qw(statement_timeout idle_in_transaction_session_timeout idle_session_timeout);

	my $flow = new_flow('impatient', capture => $capture, source => $source, user => $owner, max_load_rate => 15_000);
	my $writer = $source->session('BEGIN; INSERT INTO t VALUES (0)');
	$flow->add_table('public.t')->start->wait_for_state('waiting');
	my $start = $source->sql('SELECT now()');
	$source->wait_for("SELECT now() > timestamptz '$start' + '1s'");
	$writer->quit;
	$flow->converges('a long wait and a slow load outlast the timeouts of its role');
	unlike($source_server->log_text, qr/due to (?:statement|idle\S*) timeout/, 'none of them fired');
	return $flow->finish;
}

idle_source() if grep { $_ eq 'log' } captures();
many_triggers() if grep { $_ eq 'trigger' } captures();
many_rejects();
for my $capture (captures())
{
	$_->($capture) for \&huge_transaction, \&long_life, \&impatient_role;
}
done_testing();
