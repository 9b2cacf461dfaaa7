# verify counts what differs, and repair writes that and no more, while the source is written to.
use v5.36;
use Replication::Test;
use Replication::Test::Bank qw(open_bank read_balances wait_for_transactions);
use Test::More;

start_servers(target => "replication.window_memory = '1MB'");
my $crowded_server = Replication::Test::Server->launch('crowded', <<~'CONF');
	shared_preload_libraries = 'replication'
	max_worker_processes = 2
	max_logical_replication_workers = 0
	CONF

my %SHAPES = (
	plain => {},
	keyless => {},
	shaped => { projection => 'id, upper(note) AS note, at, ratio', filter => 'id <= 50' });

sub each_table ($sql)
{
	return join '', map { $sql =~ s/%/$_/gr . ";\n" } sort keys %SHAPES;
}

sub damaged_flow ($name, $capture)
{
	my $flow = new_flow($name, capture => $capture);
	$flow->source->sql(each_table(<<~'SQL'));
		CREATE TABLE % AS SELECT id, 'né ' || id AS note, timestamptz '2020-01-02' + id * interval '1 day' AS at,
			ARRAY[id / 7::float8] AS ratio FROM generate_series(1, 100) id
		SQL
	$flow->source->sql("ALTER TABLE $_ ADD PRIMARY KEY (id)") for qw(plain shaped);
	$flow->add_table("public.$_", $SHAPES{$_}->%*) for keys %SHAPES;
	$flow->start->sync->target->sql(each_table(<<~'SQL'));
		DELETE FROM % WHERE id < 3; INSERT INTO % (id) VALUES (0); UPDATE % SET note = '' WHERE id IN (3, 4, 5)
		SQL
	return $flow;
}

# Without a key, a changed row is one that is missing and one that is extra.
my $DAMAGE = "public.keyless|100|5|4|0\npublic.plain|100|2|1|3\npublic.shaped|50|2|1|3";
my $NO_DAMAGE = "public.keyless|100|0|0|0\npublic.plain|100|0|0|0\npublic.shaped|50|0|0|0";

sub exact_counts ($capture)
{
	my $flow = damaged_flow('counted', $capture);
	my $now = $flow->target->sql('SELECT pg_current_xact_id()');
	$flow->is($flow->result('verify'), $DAMAGE, 'verify reports exactly the damage');
	$flow->is($flow->result('repair', source_table => 'public.plain'), 'public.plain|100|2|1|3',
		'repair takes one table');
	$flow->is($flow->result('repair'), $DAMAGE =~ s/plain.*/plain|100|0|0|0/r, 'or all of them');
	$flow->is(
		$flow->target->sql(each_table("SELECT array_agg(id ORDER BY id) FROM % WHERE xmin::text::int8 > $now")),
		join("\n", ('{1,2,3,4,5}') x 3),
		'and writes only those rows');
	$flow->is($flow->result('verify'), $NO_DAMAGE, 'after which nothing differs');
	return $flow->finish;
}

sub odd_sessions ($capture)
{
	my $flow = damaged_flow('odd', $capture);
	my ($verify, $repair) = map { 'SELECT * FROM ' . $flow->call_text($_) . ';' } qw(verify repair);
	my $settings = <<~'SQL';
		CREATE SCHEMA trap; CREATE FUNCTION trap.upper(text) RETURNS text RETURN 'trap';
		SET search_path = trap, pg_catalog; SET TimeZone = 'Asia/Kathmandu'; SET DateStyle = 'German';
		SET extra_float_digits = -5; SET client_encoding = LATIN1; SET quote_all_identifiers = on;
		SET standard_conforming_strings = off;
		DO $$ BEGIN PERFORM set_config(name, 'on', false) FROM pg_settings
			WHERE name IN ('force_parallel_mode', 'debug_parallel_query'); END $$;
		SQL
	$flow->is($flow->target->sql("$settings $verify SHOW TimeZone"),
		"$DAMAGE\nAsia/Kathmandu", "a session's settings neither matter nor change");
	$flow->is($flow->target->sql("BEGIN READ ONLY; $verify"), $DAMAGE, 'verify works in a read-only transaction');
	$flow->like(
		$flow->target->error("BEGIN; UPDATE plain SET note = NULL WHERE id = 3; $repair"),
		qr/waits for a lock that this transaction holds/,
		'repair does not wait for its own caller');
	$flow->sync->target->sql('DELETE FROM plain WHERE id = 9');
	$flow->like(
		$flow->target->sql("BEGIN ISOLATION LEVEL SERIALIZABLE; SELECT FROM plain LIMIT 0; $repair $verify"),
		qr/plain\|100\|1\|0\|0\n.*\n\Q$NO_DAMAGE\E\z/,
		'a transaction with an older snapshot sees what repair did');
	return $flow->finish;
}

sub live_writes ($capture)
{
	my $flow = new_flow('busy', capture => $capture);
	my $writers = open_bank($flow);
	my $wrong = 'SELECT count(*), sum(missing + extra + different) FROM ';
	$flow->add_schema('public')->start->sync;
	for my $round (1 .. 3)
	{
		wait_for_transactions($flow->source, 20);
		$flow->is($flow->target->sql($wrong . $flow->call_text('verify')), '4|0', "verify $round under writes");
	}
	$flow->is($flow->target->sql($wrong . $flow->call_text('repair')), '4|0', 'repair under writes finds nothing');
	$flow->is((read_balances($flow))[1], '', 'and leaves the tables in balance');

	# This many differences do not fit in memory.
	$flow->target->sql(
		q{BEGIN; LOCK pgbench_accounts; UPDATE pgbench_accounts SET filler = 'x' WHERE aid % 2 = 0; COMMIT});
	$flow->like($flow->result('repair'), qr/accounts\|100000\|0\|0\|\d{5}/, 'a large repair under writes');
	$writers->stop;
	$flow->converges('the tables end equal');
	return $flow->finish;
}

# The repair's snapshot is taken while the flow is held up, before it has read the updates.
sub lagging_stream ($capture)
{
	my $flow = new_flow('lagging', capture => $capture);
	$flow->source->sql('CREATE TABLE slow (n int); CREATE TABLE t (id int PRIMARY KEY, n int)');
	$flow->add_table('public.slow')->add_table('public.t', write_mode => 'append')->start->sync;
	my $gate = $flow->target->session('BEGIN; LOCK t');
	my $holder = $flow->target->session('BEGIN; LOCK slow IN SHARE MODE');
	my $repairer = $flow->target->session;
	my $repair = $flow->call_text('repair', source_table => 'public.t');
	$repairer->query_until(qr/sent/, "\\echo sent\nSELECT FROM $repair;\n");
	$flow->wait_for_blocker;
	$flow->source->sql('INSERT INTO slow VALUES (1)');
	$flow->target->wait_for('SELECT count(*) FROM pg_locks WHERE NOT granted', 2);
	$flow->source->sql('INSERT INTO t VALUES (2, 0); UPDATE t SET n = 1; UPDATE t SET n = 2');
	$gate->quit;
	$flow->wait_until(
		'the snapshot',
		sub {
			$flow->events('reconciled')
			  || $flow->target->sql(q{SELECT count(*) FROM pg_stat_activity WHERE query ~ 'for the stream$'});
		});
	$_->quit for $holder, $repairer;
	$flow->is($flow->sync->target->sql('SELECT array_agg(n ORDER BY change_seq) FROM t WHERE id = 2'),
		'{0,1,2}', 'a repair loses no version that is still on its way');
	$flow->like($flow->events('reconciled'), qr/0 were missing/, 'and does not count it as damage');
	return $flow->finish;
}

# With a single place for workers, the flow's own does the repair.
sub one_worker ($capture)
{
	my $flow = new_flow('alone', capture => $capture, target => $crowded_server->new_database('alone'));
	my $writers = open_bank($flow);
	$flow->add_schema('public')->start->sync;
	$flow->is($flow->target->sql('SELECT sum(missing + extra + different) FROM ' . $flow->call_text('repair')),
		0, 'repair under writes finds nothing');
	$writers->stop;
	$flow->converges('the tables end equal');
	return $flow->finish;
}

# The table has 20 MB, and the link goes silent after 2 MB.
sub little_traffic ($capture)
{
	my $proxy = new_proxy();
	my $flow = new_flow('frugal', capture => $capture, via => $proxy);
	$flow->source->sql(<<~'SQL');
		CREATE TABLE wide (id int PRIMARY KEY, body text);
		INSERT INTO wide SELECT n, repeat(md5(n::text), 60) FROM generate_series(1, 10000) n;
		SQL
	$flow->add_table('public.wide')->start->sync->target->sql('DELETE FROM wide WHERE id = 7');
	$proxy->freeze_after(2_000_000);
	$flow->is(
		$flow->target->sql(q{SET statement_timeout = '30s'; SELECT * FROM } . $flow->call_text('repair')),
		'public.wide|10000|1|0|0', 'equal ranges do not cross the network');
	$proxy->mend;
	$flow->finish;
	return $proxy->stop;
}

# A flow may have more tables than the server has room for locks.
sub no_locks_kept ($capture)
{
	my $flow = new_flow('unlocked', capture => $capture);
	$flow->source->sql('CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)');
	$flow->add_schema('public')->start->sync;
	$flow->is($flow->target->sql(<<~"SQL"), "1\n0", 'verify keeps no lock on a table that it is done with');
		BEGIN; SELECT rows FROM @{[ $flow->call_text('verify') ]};
		SELECT count(*) FROM pg_locks WHERE pid = pg_backend_pid() AND relation IN ('t'::regclass, 't_pkey'::regclass)
		SQL
	return $flow->finish;
}

for my $capture (captures())
{
	no_locks_kept($capture);
	$_->($capture) for \&exact_counts, \&odd_sessions, \&live_writes, \&lagging_stream, \&one_worker, \&little_traffic;
}
done_testing();
