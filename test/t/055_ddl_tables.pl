# Tables are renamed, swapped, dropped and partitioned on the source, or tampered with on the target.
use v5.36;
use Replication::Test;
use Test::More;

start_servers();

sub table_sql ($name, $first = 1)
{
	return "CREATE TABLE $name (id int PRIMARY KEY, n numeric);"
	  . "INSERT INTO $name VALUES ($first, 1.5), ($first + 1, 2.5);";
}

sub running_flow ($name, $capture, $sql = table_sql('t'))
{
	my $flow = new_flow($name, capture => $capture);
	$flow->source->sql($sql);
	return $flow->add_schema('public')->start->sync;
}

sub renames ($capture)
{
	my $flow = running_flow('renamed', $capture, table_sql('t') . table_sql('u'));
	$flow->call('alter_table', source_table => 'public.u', target_table => 'public.mine')->sync;
	$flow->source->sql(
		'ALTER TABLE t RENAME TO t2; ALTER TABLE u RENAME TO u2; DELETE FROM t2 WHERE id = 1; TRUNCATE u2');
	$flow->converges('a target follows a rename, unless the user named it', [ ('TABLE t2') x 2 ],
		[ 'TABLE u2', 'TABLE mine' ]);
	$flow->source->sql('CREATE SCHEMA other; ALTER TABLE t2 SET SCHEMA other; INSERT INTO other.t2 VALUES (9)');
	$flow->converges('also to another schema', [ ('TABLE other.t2') x 2 ]);
	$flow->is($flow->events('reconciled'), '', 'with no reconcile');
	return $flow->finish;
}

sub swaps ($capture)
{
	my $flow = running_flow('swapped', $capture);
	$flow->target->sql('CREATE VIEW report AS TABLE t');
	$flow->source->sql(
		table_sql('next', 2) . 'BEGIN; ALTER TABLE t RENAME TO past; ALTER TABLE next RENAME TO t; COMMIT');
	$flow->converges('a view shows the table that was swapped in', [ 'TABLE t', 'TABLE report' ],
		[ ('TABLE past') x 2 ]);
	$flow->source->sql(<<~'SQL');
		BEGIN;
		UPDATE t SET n = 7;
		ALTER TABLE t RENAME TO spare; ALTER TABLE past RENAME TO t; ALTER TABLE spare RENAME TO past;
		UPDATE t SET n = 8;
		COMMIT;
		SQL
	$flow->converges('two tables trade names', map { [ ("TABLE $_") x 2 ] } qw(t past));
	$flow->source->sql('UPDATE t SET n = n + 1; UPDATE past SET n = n + 2');
	$flow->converges('and each gets its own changes');
	return $flow->finish;
}

sub drops ($capture)
{
	my $flow = running_flow('dropped', $capture)->pause;
	$flow->source->sql('INSERT INTO t VALUES (3); DROP TABLE t');
	$flow->resume->converges('a dropped table stays, with its last changes',
		[ 'VALUES (1), (2), (3)', 'SELECT id FROM t' ]);
	$flow->source->sql(q{CREATE TABLE t AS SELECT 'second' AS word});
	$flow->converges('its name is used again', [ ('TABLE t') x 2 ], [ 'SELECT 3', 'SELECT count(*) FROM t_dropped' ]);
	$flow->source->sql('BEGIN; DROP TABLE t;' . table_sql('t') . 'COMMIT');
	$flow->converges('and again, at once', [ ('TABLE t') x 2 ], [ q{SELECT 'second'}, 'TABLE t_dropped_2' ]);
	$flow->like($flow->events('schema change'), qr/no longer fed.*t_dropped, .*t_dropped_2, /s, 'events says so');
	$flow->source->sql('ALTER TABLE t RENAME TO t_old;' . table_sql('t', 5));
	$flow->converges('what was set aside is not in the way of a swap');
	return $flow->finish;
}

# The flow sees the DDL on "slow" and sets out to review it, but is held up until "t" is gone too.
sub drop_while_lagging ($capture)
{
	my $flow = running_flow('lagging', $capture, table_sql('t') . table_sql('slow'))->pause;
	my $holder = $flow->target->session('BEGIN; LOCK slow IN SHARE MODE');
	$flow->source->sql('DELETE FROM slow; CREATE INDEX ON slow (n)');
	$flow->resume->wait_for_blocker;
	$flow->source->sql('INSERT INTO t VALUES (3); DROP TABLE t');
	$holder->quit;
	$flow->converges('a drop does not overtake the last changes', [ 'VALUES (1), (2), (3)', 'SELECT id FROM t' ]);
	return $flow->finish;
}

sub partitions ($capture)
{
	my $flow = running_flow('parted', $capture, <<~'SQL');
		CREATE TABLE t (id int, n int) PARTITION BY RANGE (id);
		CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (10);
		CREATE TABLE high AS SELECT 0 AS n, 15 AS id;
		INSERT INTO t VALUES (1, 0), (2, 0);
		SQL
	$flow->source->sql('ALTER TABLE t ATTACH PARTITION high FOR VALUES FROM (10) TO (20); UPDATE t SET n = 1');
	$flow->converges('a table of the flow is attached');
	$flow->source->sql('ALTER TABLE t DETACH PARTITION low CONCURRENTLY; UPDATE low SET n = 2');
	$flow->converges('a detached partition leaves its parent, and is a table of its own');
	$flow->source->sql('UPDATE low SET n = 3; UPDATE t SET n = 4');
	$flow->converges('both go on');
	return $flow->finish;
}

sub unlogged_table ()
{
	my $flow = running_flow('unlogged', 'log');
	$flow->source->sql('CREATE UNLOGGED TABLE scratch AS SELECT 1 AS n; UPDATE t SET n = 0');
	$flow->fails_with(qr/scratch.*unlogged/, 'a new table that cannot be captured stops the flow');
	$flow->call('remove_table', source_table => 'public.scratch')->resume;
	$flow->converges('until it is removed', [ ('TABLE t') x 2 ]);
	return $flow->finish;
}

sub unlogged_table_at_start ()
{
	my $flow = new_flow('mixed');
	$flow->source->sql('CREATE TABLE t AS SELECT 1 AS n; CREATE UNLOGGED TABLE scratch AS SELECT 2 AS n');
	$flow->add_schema('public')->refuses('start_flow', {}, qr/scratch.*unlogged.*remove_table.*'compare'/s,
		'one unlogged table does not decide the capture of the others');
	$flow->call('remove_table', source_table => 'public.scratch')->start->sync;
	$flow->is($flow->status('capture'), 'log', 'which get the best there is');

	my $own = new_flow('fleeting', source => $flow->source)->add_table('public.scratch')->start->sync;
	$own->is($own->status('capture') . $own->target->sql('TABLE scratch'), 'compare2', 'on its own it is compared');
	$own->drop;
	return $flow->finish;
}

sub created_target_by_hand ($capture)
{
	my $flow = running_flow('tampered', $capture);
	for my $ddl ('DROP TABLE t', 'ALTER TABLE t DROP n', 'ALTER TABLE t DROP n, ADD n numeric')
	{
		$flow->target->sql($ddl);
		$flow->converges("the flow heals after: $ddl");
		$flow->target->sql($ddl);
		$flow->source->sql('INSERT INTO t SELECT max(id) + 1, 0.5 FROM t');
		$flow->converges('also when a change meets it first');
	}
	$flow->target->sql('ALTER TABLE t ALTER n TYPE text USING 0');
	$flow->wait_until('healing', sub { $flow->differences eq '' });
	$flow->target->sql('ALTER TABLE t RENAME TO moved');
	$flow->source->sql('UPDATE t SET n = 9');
	$flow->converges('a retyped and renamed target goes on', [ 'TABLE t', 'TABLE moved' ]);
	return $flow->finish;
}

sub own_target_by_hand ($capture)
{
	my $flow = new_flow('own', capture => $capture);
	$flow->source->sql(table_sql('t'));
	$flow->target->sql('CREATE TABLE t (id int PRIMARY KEY, n numeric)');
	$flow->add_table('public.t')->start->sync->target->sql('ALTER TABLE t RENAME n TO m');
	$flow->fails_with(qr/no column "n"/, "the user's own table is not altered back");
	$flow->source->sql('ALTER TABLE t RENAME n TO m; UPDATE t SET m = 0 WHERE id = 1');
	$flow->resume->converges('the source has the same migration later', [ ('TABLE t') x 2 ]);
	$flow->source->sql(
		'BEGIN; ALTER TABLE t RENAME TO past; CREATE TABLE t AS SELECT 7 AS id, 7.0 AS m; DROP TABLE past;'
		  . 'ALTER TABLE t ADD PRIMARY KEY (id); COMMIT');
	$flow->converges('a table made again fills the same target', [ ('TABLE t') x 2 ],
		[ 'SELECT 2', 'SELECT count(*) FROM t_dropped' ]);
	return $flow->finish;
}

for my $capture (captures())
{
	$_->($capture) for \&renames, \&swaps, \&drops, \&drop_while_lagging, \&partitions;
	$_->($capture) for \&created_target_by_hand, \&own_target_by_hand;
	unlogged_table() if $capture eq 'log';
}
unlogged_table_at_start();
done_testing();
