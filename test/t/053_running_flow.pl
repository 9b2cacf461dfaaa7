# Tables are added, altered, paused and removed while the others keep flowing.
use v5.36;
use Replication::Test;
use Replication::Test::Remote;
use Test::More;
use Time::HiRes qw(sleep);

my ($source_server, $target_server) = start_servers(source => 'synchronous_commit = local');

sub running_flow ($name, $capture, %options)
{
	my $flow = new_flow($name, capture => $capture);
	$flow->source->sql(<<~'SQL');
		CREATE TABLE clock (n int);
		CREATE TABLE item (id int PRIMARY KEY, n int, body text);
		ALTER TABLE item ALTER body SET STORAGE EXTERNAL;
		INSERT INTO item SELECT n, 0, repeat('b' || n, 1500) FROM generate_series(1, 20) n;
		SQL
	return $flow->add_table('public.clock')->add_table('public.item', %options)->start->sync;
}

sub others_flow ($flow, $name)
{
	my $count = $flow->source->sql('INSERT INTO clock VALUES (0); SELECT count(*) FROM clock');
	$flow->wait_until('a tick', sub { $flow->target->sql('SELECT count(*) FROM clock') == $count });
	return $flow->is($flow->differences([ ('TABLE clock') x 2 ]), '', "the others flow $name");
}

sub add_under_writes ($capture)
{
	my $flow = running_flow('growing', $capture);
	$flow->source->sql('CREATE TABLE visit (n int); CREATE TABLE counter AS SELECT 1 AS id, 0 AS n');
	$flow->source->sql('ALTER TABLE counter ADD PRIMARY KEY (id)');
	my $writers = $flow->source->start_writers('INSERT INTO visit VALUES (1); UPDATE counter SET n = n + 1',
		qw(--client 2 --rate 300));
	my $open = $flow->source->session('BEGIN; INSERT INTO visit VALUES (2)');

	$flow->add_table('public.visit')->add_table('public.counter')->wait_for_state('waiting');
	others_flow($flow, 'while a new table waits for a writer');
	$open->query_safe('INSERT INTO visit VALUES (3); COMMIT');
	$open->quit;
	$flow->sync;
	$writers->stop;
	$flow->converges('each change counts once');
	$flow->is($flow->events('reconciled'), '', 'with no need to reconcile');

	$flow->call('remove_table', source_table => 'public.visit')->sync->source->sql('DELETE FROM visit');
	$flow->is($flow->sync->target->sql('SELECT count(*) > 2 FROM visit'), 't', 'a removed table keeps its rows');
	$flow->is($flow->source->sql(q{SELECT relreplident, EXISTS (SELECT FROM pg_publication_rel WHERE prrelid = c.oid)
		OR EXISTS (SELECT FROM pg_trigger WHERE tgrelid = c.oid) FROM pg_class c WHERE relname = 'visit'}),
		'd|f', 'and is no longer captured');
	return $flow->finish;
}

sub alter_under_writes ($capture)
{
	my $flow = running_flow('altered', $capture);
	my @shapes = (
		[ { filter => 'n % 2 = 0' }, 'SELECT * FROM item WHERE n % 2 = 0', 'TABLE item' ],
		[   { projection => 'id, n::text, length(body) AS size', reset => ['filter'] },
			'SELECT id, n::text, length(body) FROM item',
			'SELECT id, n, size FROM item'
		],
		[ { reset => ['projection'] }, 'TABLE item', 'SELECT id, n, body FROM item' ]);
	for my $shape (@shapes)
	{
		my ($settings, @pair) = @$shape;
		my $writers = $flow->source->start_writers(
			"\\set id random(1, 20)\nUPDATE item SET n = n + 1 WHERE id = :id;\n",
			qw(--rate 200));
		$flow->call('alter_table', source_table => 'public.item', %$settings)->sync;
		$writers->stop;
		$flow->converges("alter_table to: $pair[0]", \@pair);
	}
	$flow->call('alter_flow', target_schema => 'moved');
	$flow->converges('alter_flow to another schema', [ 'TABLE item', 'TABLE moved.item' ]);
	return $flow->finish;
}

# Until the source sends whole rows, no update can be followed.  The open transaction makes that last.
sub filter_for_busy_table ($capture)
{
	my $flow = running_flow('busy', $capture);
	$flow->source->sql('CREATE TABLE price (id int PRIMARY KEY, n int); INSERT INTO price VALUES (1, 0)');
	$flow->add_table('public.price', write_mode => 'history')->sync;
	my $open = $flow->source->session('BEGIN; SELECT FROM item, price');
	my $writers = $flow->source->start_writers(
		"UPDATE item SET n = n + 1 WHERE id = 1;\nUPDATE price SET n = n + 1;\n", qw(--rate 300));
	$flow->call('alter_table', source_table => "public.$_", filter => 'id < 10') for qw(item price);
	$flow->wait_for_state('waiting') if $capture eq 'log';
	$open->quit;
	$flow->sync;
	$writers->stop;
	$flow->converges(
		'a filter is added while updates keep coming',
		[ 'SELECT * FROM item WHERE id < 10', 'TABLE item' ],
		[ 'TABLE price', 'SELECT id, n FROM price WHERE valid_to IS NULL' ]);
	$flow->is($flow->target->sql(q{SELECT count(*) < 10 FROM replication.events WHERE event = 'reconcile'}),
		't', 'without an event for each');
	return $flow->finish;
}

# Each truncation calls for a reconcile, which is slowed so that the next truncation comes before its end.
sub never_settled ($capture)
{
	my $flow = running_flow('restless', $capture);
	$flow->source->sql(<<~'SQL');
		CREATE TABLE feed (id int, day int) PARTITION BY LIST (day);
		CREATE TABLE feed_1 PARTITION OF feed FOR VALUES IN (1);
		CREATE TABLE feed_2 PARTITION OF feed FOR VALUES IN (2);
		INSERT INTO feed SELECT n, 1 FROM generate_series(1, 50) n;
		SQL
	$flow->add_table('public.feed', filter => 'id > 0')->sync->call('alter_flow', max_load_rate => 100);
	my $writers = $flow->source->start_writers("INSERT INTO feed VALUES (1, 2);\nTRUNCATE feed_2;\n\\sleep 30 ms\n");
	$flow->wait_for_state('loading');
	$flow->source->sql('UPDATE feed SET id = 99 WHERE id = 50');
	$flow->converges('a flow that never settles has what came before the call', [ ('SELECT * FROM feed WHERE day = 1') x 2 ]);
	$flow->is($flow->result('verify', source_table => 'public.item'), 'public.item|20|0|0|0', 'its other tables can be verified');
	$writers->stop;
	$flow->is($flow->events('retrying'), '', 'a truncation under the snapshot does not stop the stream');
	return $flow->converges('it ends exact', [ ('TABLE feed') x 2 ]) && $flow->finish;
}

my $BRISK_AND_SLOW = <<~'SQL';
	CREATE TABLE brisk (id int PRIMARY KEY, n int) PARTITION BY LIST (id);
	CREATE TABLE brisk_1 PARTITION OF brisk FOR VALUES IN (1);
	CREATE TABLE brisk_2 PARTITION OF brisk DEFAULT;
	CREATE TABLE slow (id int PRIMARY KEY, n int);
	SQL

# The mishap befalls one table while the call waits for the other.  Open writers hold up each reconcile.
sub outwaits ($flow, $mishap, $name)
{
	my $source = $flow->source;
	my $replicates = sub ($table) {
		return $flow->status("bool_or(source_table = 'public.$table' AND state = 'replicating')", 'table_status') eq 't';
	};
	$source->sql("$BRISK_AND_SLOW INSERT INTO brisk VALUES (1, 0); INSERT INTO slow VALUES (1, 0)");
	$flow->add_table('brisk')->add_table('slow')->start->sync->pause;
	$flow->call('alter_table', source_table => 'slow', filter => 'id > 0');
	$source->sql('UPDATE brisk SET n = 1');
	my $slow_writer = $source->session('BEGIN; UPDATE slow SET n = 1');
	my $caller = $flow->target->session('SET client_min_messages = error');
	$caller->query_until(qr/sent/, join ";\n", "\\echo sent\nSELECT " . $flow->call_text('resume_flow'),
		$flow->sync_text, 'CREATE TABLE returned ()', '');
	$flow->wait_for_state('waiting');

	$source->sql($mishap);
	my $brisk_writer = $source->session('BEGIN; UPDATE brisk SET n = 3');
	$flow->wait_until('the mishap', sub { !$replicates->('brisk') });
	$slow_writer->quit;
	$flow->wait_until('the first reconcile', sub { $replicates->('slow') });
	sleep 1.5;    # A flow that does not settle answers after a second.
	$flow->is($flow->target->sql(q{SELECT to_regclass('returned')}), '', "wait_for_sync waits for a table $name");
	$_->quit for $brisk_writer, $caller;
	return $flow->converges('which ends exact', [ ('TABLE brisk') x 2 ]) && $flow->finish;
}

sub mishaps_during_wait ()
{
	outwaits(new_flow('widened', capture => 'log'),
		'ALTER TABLE brisk ADD v float DEFAULT random(); UPDATE brisk SET n = 2', 'whose new column is still empty');
	outwaits(new_flow('torn', capture => 'log'),
		'BEGIN; TRUNCATE brisk; INSERT INTO brisk VALUES (1, 2); TRUNCATE brisk_2; COMMIT', 'that has half a transaction');

	my $remote = $source_server->new_database('bound_remote');
	$remote = $remote->as($source_server->new_owner($remote));
	$remote->sql("$BRISK_AND_SLOW ALTER TABLE slow ADD FOREIGN KEY (id) REFERENCES brisk");
	my %databases = (source => $source_server->new_database('bound'), target => $target_server->new_database('bound'));
	return outwaits(Replication::Test::Remote->new('bound', %databases, remote => $remote, capture => 'log'),
		'TRUNCATE brisk_2', 'whose changes were held back in the outbox');
}

sub load_beside_ddl ($capture)
{
	my $flow = running_flow('fickle', $capture);
	$flow->source->sql('CREATE TABLE calm AS SELECT generate_series(1, 100) AS n');
	$flow->call('alter_flow', max_load_rate => 100);
	my $writers = $flow->source->start_writers(join '',
		map { "ALTER TABLE item ALTER n TYPE $_;\nUPDATE item SET n = n + 1 WHERE id = 1;\n\\sleep 150 ms\n" }
		  qw(bigint int));
	$flow->wait_for_state('loading')->add_table('public.calm');
	$flow->wait_until('the load',
		sub { $flow->status(q{bool_or(source_table = 'public.calm' AND state = 'replicating')}, 'table_status') eq 't' });
	$writers->stop;
	$flow->converges('a table is loaded while another keeps being altered');
	return $flow->finish;
}

# The row is rejected and mended after the job has begun, but before its snapshot.  Only under log
# capture does an open writer hold that up.
sub mended_during_sync ()
{
	my $flow = running_flow('mended', 'log', projection => 'id, 1 / (n + 1) AS share', filter => 'id < 30');
	$flow->call('alter_flow', on_error => 'quarantine')->sync;
	my $open = $flow->source->session('BEGIN; UPDATE item SET n = 1 WHERE id = 2');
	$flow->call('alter_table', source_table => 'public.item', filter => 'id < 10')->wait_for_state('waiting');
	$flow->source->sql('UPDATE item SET n = -1 WHERE id = 1');
	$flow->wait_until('the reject', sub { $flow->status('rejects') == 1 });
	$flow->source->sql('UPDATE item SET n = 1 WHERE id = 1');
	$open->quit;
	$flow->is($flow->sync->status('rejects'), 0, 'a row that is mended during a reconcile leaves no reject');
	return $flow->finish;
}

sub add_between_slow_writers ()
{
	my $flow = running_flow('overlap', 'log');
	$flow->source->sql('CREATE TABLE visit (n int)');
	my $writers = $flow->source->start_writers(
		"\\set pause random(200, 300)\nBEGIN;\nINSERT INTO visit VALUES (1);\n\\sleep :pause ms\nCOMMIT;\n", qw(--client 16));
	$flow->add_table('public.visit')->sync;
	$writers->stop;
	$flow->converges('a table is captured although its writers always overlap');
	return $flow->finish;
}

sub lag_of_stuck_table ()
{
	my $flow = running_flow('stuck', 'log');
	my $open = $flow->source->session('BEGIN; SELECT FROM item');
	$flow->call('alter_table', source_table => 'public.item', filter => 'id < 10');
	$flow->wait_until('the lag to grow', sub { $flow->status(q{lag > '3 seconds'}) eq 't' });
	others_flow($flow, 'while a table that waits for its reconcile counts as lag');
	$open->quit;
	$flow->sync->wait_until('the lag to go', sub { $flow->status(q{lag = '0'}) eq 't' });
	return $flow->finish;
}

sub paused_table ($capture)
{
	my $flow = running_flow('held', $capture);
	my @item = (source_table => 'public.item');
	my $maintenance = $flow->target->session('BEGIN; LOCK item');
	$flow->call('pause_table', @item)->source->sql('UPDATE item SET n = 1; UPDATE item SET id = 99 WHERE id = 1');
	others_flow($flow->sync, 'while a table is paused and its target locked');
	$maintenance->quit;
	$flow->is($flow->status('array_agg(state ORDER BY source_table)', 'table_status'), '{replicating,paused}',
		'as shown');
	$flow->source->sql(q{ALTER TABLE item ADD note text; UPDATE item SET note = 'x' WHERE id = 2});
	$flow->sync->source->sql('ALTER TABLE item RENAME n TO m; DELETE FROM item WHERE id = 3');
	$flow->is($flow->sync->target->sql('SELECT count(*), sum(m) FROM item'), '20|0', 'its rows stand still');
	$flow->refuses('repair', {@item}, qr/paused/, 'also for repair');
	$target_server->crash_and_restart;
	$flow->call('resume_table', @item)->converges('its queue survives DDL and a crash');
	$flow->is($flow->events('reconciled'), '', 'and is all that it needs');

	$target_server->configure('replication.max_queue_size' => '1MB');
	$flow->call('pause_table',
		@item)->source->sql(q{INSERT INTO item SELECT n, 0, repeat('x', 3000) FROM generate_series(100, 600) n});
	$flow->wait_until('the queue to be dropped', sub { $flow->events('reconcile') =~ /max_queue_size/ });
	$flow->is($flow->sync->target->sql('SELECT count(*) FROM replication.queued_changes'), 0, 'a queue has a cap');
	$flow->call('resume_table', @item)->converges('past which the table is reconciled');
	$target_server->configure('replication.max_queue_size' => undef);

	$flow->call('pause_table', @item)->source->sql('DELETE FROM item WHERE id > 2');
	$flow->sync->source->sql('DROP TABLE item');
	$flow->sync->call('resume_table', @item);
	$flow->converges('a table dropped while paused gets its last changes', [ 'SELECT 2', 'SELECT id FROM item' ]);
	return $flow->finish;
}

# The stream has the commit, but snapshots do not while it waits for a standby that never answers.
sub commit_unseen ($flow, $sql)
{
	$source_server->configure(synchronous_standby_names => 'absent');
	$flow->source->sql('CHECKPOINT');    # Commits wait only once the checkpointer has read the setting.
	my $writer = $flow->source->session('SET synchronous_commit = on');
	$writer->query_until(qr/sent/, "\\echo sent\nBEGIN; $sql; COMMIT;\n");
	return $writer;
}

sub let_commit ($writer)
{
	$source_server->configure(synchronous_standby_names => undef);
	return $writer->quit;
}

sub decoded_before_visible ()
{
	my $flow = running_flow('early', 'log');
	my $writer = commit_unseen($flow, 'UPDATE item SET id = 50, n = 7 WHERE id = 5');
	$flow->wait_until('the change', sub { $flow->target->sql('SELECT n FROM item WHERE id = 50') });
	$flow->call('alter_table', source_table => 'public.item', projection => '*')->wait_for_state('waiting');
	let_commit($writer);
	$flow->converges('a reconcile does not undo a change that it cannot see yet');

	my $reconciled = $flow->events('reconciled');
	$writer = commit_unseen($flow, 'ALTER TABLE item ADD note text; INSERT INTO item (id, note) VALUES (60, 0)');
	$flow->wait_for_state('waiting');
	let_commit($writer);
	$flow->converges('DDL is followed once the catalog shows it');
	$flow->is($flow->events('reconciled'), $reconciled, 'with no reconcile');
	return $flow->finish;
}

for my $capture (captures())
{
	$_->($capture) for \&add_under_writes, \&alter_under_writes, \&filter_for_busy_table, \&paused_table;
	$_->($capture) for \&never_settled, \&load_beside_ddl;
	next unless $capture eq 'log';
	$_->() for \&decoded_before_visible, \&add_between_slow_writers, \&lag_of_stuck_table, \&mended_during_sync;
	mishaps_during_wait();
}
done_testing();
