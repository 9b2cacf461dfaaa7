# A backlog that is read with one query arrives whole and once, whatever happens in its middle.
use v5.36;
use Replication::Test;
use Test::More;

# Backlogs of 512 kB to 64 MB are peeked at, and take many windows.
my ($source_server, $target_server) = start_servers(target => <<~'CONF');
	replication.max_peek_size = '64MB'
	replication.window_memory = '256kB'
	CONF

my $PEEK = 'pg_logical_slot_peek_binary_changes';
my $OUR_SLOT = q{pg_replication_slots WHERE database = current_database() AND slot_name ~ '^replication'};

sub synced_flow ($name, %options)
{
	my $flow = new_flow($name, capture => 'log', %options);
	$flow->source->sql(<<~"SQL");
		CREATE TABLE keyed (id serial PRIMARY KEY, v text); CREATE TABLE keyless (id int, v text);
		CREATE TABLE gate (id serial PRIMARY KEY);
		ALTER DATABASE @{[ $flow->source->name ]} SET log_statement = 'all';
		SQL
	return $flow->add_schema('public')->start->sync;
}

# About 2 MB of WAL.  The keyless table shows a transaction that is applied twice.
sub write_backlog ($flow)
{
	return $flow->source->sql(<<~'SQL');
		DO $$ BEGIN FOR i IN 1..80 LOOP
			INSERT INTO keyed (v) SELECT md5(n::text) FROM generate_series(1, 100) n;
			INSERT INTO keyless SELECT i, md5(n::text) FROM generate_series(1, 100) n;
			COMMIT;
		END LOOP; END $$
		SQL
}

sub count_in_log ($flow, $pattern)
{
	my $database = $flow->source->name;
	return scalar(() = $source_server->log_text =~ / $database .*$pattern/g);
}

sub peeks ($flow) { return count_in_log($flow, "statement: .*COPY .*${PEEK}[(]'replication_[0-9a-f]+'") }
sub heads ($flow) { return count_in_log($flow, 'starting logical decoding for slot "\w+_head"') }
sub wal_end ($flow) { return $flow->source->sql('SELECT pg_current_wal_lsn()') }
sub gaps ($flow) { return $flow->status(q{count(*) FILTER (WHERE event = 'gap')}, 'events') }

# The source must answer within a quarter of source_timeout, so that is short only while $meanwhile runs.
sub impatiently ($meanwhile)
{
	$target_server->configure('replication.source_timeout' => '4s');
	$meanwhile->();
	return $target_server->configure('replication.source_timeout' => '5min');
}

# Returns the session that keeps a query of the flow's waiting for $catalog.
sub resume_until_locked ($flow, $catalog, $query)
{
	my $holder = $flow->source->session("BEGIN; LOCK $catalog");
	$flow->resume->source->wait_for(
		"SELECT count(*) > 0 FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND query ~ '$query'");
	return $holder;
}

# Returns the session that keeps the flow from writing the middle of a backlog.
sub resume_until_midway ($flow)
{
	write_backlog($flow);
	$flow->source->sql('INSERT INTO gate DEFAULT VALUES');
	write_backlog($flow);
	my $holder = $flow->target->session('BEGIN; LOCK gate IN SHARE MODE');
	$flow->resume->wait_for_blocker;
	return $holder;
}

{
	my $flow = synced_flow('sizes')->pause;
	$flow->source->sql('INSERT INTO gate DEFAULT VALUES');
	$flow->resume->converges('a small backlog');
	$flow->is(peeks($flow), 0, 'is streamed');

	write_backlog($flow->pause);
	$flow->source->sql(<<~'SQL');
		ALTER TABLE keyed ADD COLUMN extra int;
		INSERT INTO keyed (v, extra) SELECT md5(n::text), n FROM generate_series(1, 50000) n;
		TRUNCATE keyless;
		SQL
	write_backlog($flow);
	my $end = wal_end($flow);
	$flow->resume->converges('a backlog with DDL and a transaction far larger than a window');
	$flow->is(peeks($flow), 1, 'is read with one query');
	$flow->source->wait_for("SELECT confirmed_flush_lsn >= '$end' FROM $OUR_SLOT");
	write_backlog($flow);
	$flow->converges('the stream goes on from there');

	write_backlog($flow->pause);
	$flow->source->sql('INSERT INTO gate DEFAULT VALUES; SELECT pg_switch_wal();' x 5);
	$flow->resume->converges('a very large backlog');
	$flow->is(peeks($flow), 1, 'is streamed');
	$flow->finish;
}

{
	my $flow = synced_flow('behind')->pause;
	my $slot = $flow->source->sql("SELECT slot_name FROM $OUR_SLOT");
	$flow->source->sql("SELECT pg_copy_logical_replication_slot('$slot', 'earlier')");
	write_backlog($flow->resume->sync);
	write_backlog($flow->sync->pause);
	$flow->source->sql(<<~"SQL");
		SELECT pg_drop_replication_slot('$slot');
		SELECT pg_copy_logical_replication_slot('earlier', '$slot');
		SELECT pg_drop_replication_slot('earlier');
		SQL
	$flow->resume->converges('what was applied but not acknowledged is skipped');
	$flow->is(peeks($flow) . ' ' . gaps($flow), '1 0', 'in the answer to one query');
	$flow->finish;
}

{
	my $flow = synced_flow('gap')->pause;
	write_backlog($flow);
	my $middle = wal_end($flow);
	write_backlog($flow);
	my $holder = resume_until_locked($flow, 'pg_publication_rel', '.');
	$flow->source->sql("SELECT pg_replication_slot_advance(slot_name, '$middle') FROM $OUR_SLOT");
	$holder->quit;
	$flow->converges('a slot that moves just before the query is healed');
	$flow->is(peeks($flow) . ' ' . gaps($flow), '1 1', 'as a gap');
	$flow->finish;
}

{
	my $flow = synced_flow('limits')->pause;
	$flow->source->sql(<<~"SQL");
		ALTER DATABASE @{[ $flow->source->name ]} SET temp_file_limit = '1MB';
		INSERT INTO keyed (v) SELECT repeat('x', 1000000) FROM generate_series(1, 40);
		SQL
	write_backlog($flow);
	$flow->resume->converges('an answer that the source has no room for is streamed');
	$flow->is(count_in_log($flow, 'ERROR: .*temp_file_limit'), 1, 'after one attempt');

	# Only the decoder reads this catalog.
	write_backlog($flow->pause);
	my $holder = resume_until_locked($flow, 'pg_publication_namespace', $PEEK);
	impatiently(sub { wait_until('the query to be cancelled', sub { count_in_log($flow, 'ERROR: .*due to user request') }) });
	$holder->quit;
	$flow->converges('so is one that takes too long');

	write_backlog($flow->pause);
	$holder = resume_until_locked($flow, 'pg_publication_namespace', $PEEK);
	$flow->pause->is(count_in_log($flow, 'ERROR: .*due to user request'), 2, 'a pause cancels the query');
	$holder->quit;
	$flow->resume->converges('and loses nothing');
	$flow->finish;
}

{
	my $flow = synced_flow('midway')->pause;
	my $holder = resume_until_midway($flow);
	$flow->pause;
	$holder->quit;
	$flow->resume->converges('a pause in the middle');
	$flow->is(peeks($flow), 1, 'does not lead to a second query');

	for my $server ($target_server, $source_server)
	{
		$holder = resume_until_midway($flow->pause);
		$server->crash_and_restart;
		$holder->quit;
		$flow->converges('a crash of the ' . $server->name . ' in the middle');
	}
	$flow->is(gaps($flow), 0, 'none of them leaves a gap');
	$flow->finish;
}

{
	my $proxy = new_proxy();
	my $flow = synced_flow('silent', via => $proxy)->pause;
	write_backlog($flow);
	$proxy->freeze_after(400_000);
	impatiently(
		sub {
			$flow->resume;
			$proxy->wait_until_frozen;
			$flow->wait_for_state('retrying');
		});
	$flow->is(peeks($flow), 1, 'a link that goes silent amid the answer is noticed');
	$proxy->cut;
	$proxy->mend;
	$flow->converges('and the rest arrives');
	$flow->finish;
	$proxy->stop;
}

{
	my $flow = synced_flow('scheduled', schedule => '1 day')->wait_for_state('scheduled');
	write_backlog($flow);
	my $end = wal_end($flow);
	$flow->converges('a scheduled run');
	$flow->source->wait_for("SELECT confirmed_flush_lsn >= '$end' FROM $OUR_SLOT");
	$flow->is(peeks($flow), 1, 'that needs only the query still moves the slot');
	$flow->finish;
}

{
	my $flow = synced_flow('single')->pause;
	$flow->source->sql('INSERT INTO keyless SELECT n, md5(n::text) FROM generate_series(1, 50000) n');
	$flow->resume->converges('a backlog of one large transaction');
	$flow->is(peeks($flow) . ' ' . heads($flow), '1 0', 'has no head to read first');

	$flow->source->sql('CREATE TABLE wide (' . join(', ', map { "c$_ int" } 1 .. 400) . ')');
	write_backlog($flow->sync->pause);
	$flow->resume->converges('a backlog of a flow with wide tables');
	$flow->is(peeks($flow), 1, 'is streamed');
	$flow->finish;
}

{
	my $flow = synced_flow('head')->pause;
	write_backlog($flow) for 1 .. 3;
	$flow->resume->converges('a backlog whose head is read beside the whole');
	$flow->is(heads($flow), 1, 'from a copy of the slot');
	$flow->source->wait_for("SELECT count(*) FROM $OUR_SLOT", 1);

	$flow->pause->source->sql(<<~'SQL');
		SELECT pg_create_physical_replication_slot('filler_' || n) FROM generate_series(2,
			current_setting('max_replication_slots')::int - (SELECT count(*) FROM pg_replication_slots)) n
		SQL
	write_backlog($flow) for 1 .. 3;
	$flow->resume->converges('a backlog on a source with one free slot');
	$flow->is(heads($flow), 1, 'leaves that slot alone');
	$flow->finish;
}

done_testing();
