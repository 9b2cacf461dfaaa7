# Targets that retain rows which the source no longer has: none is lost, and none is there twice.
use v5.36;
use Replication::Test;
use Test::More;

start_servers(target => 'replication.window_memory = 64kB');

my $TWICE = qr/would get changed rows a second time/;

sub on_each ($flow, $sql, @tables)
{
	return $flow->source->sql(join ";\n", map { $sql =~ s/\bt\b/$_/gr } @tables);
}

sub holds ($flow, $rows, $expected, $name)
{
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	return $flow->is($flow->sync->target->sql("SELECT string_agg(r::text, ' ' ORDER BY r) FROM ($rows) r"),
		$expected, $name);
}

sub test_added_column ($capture)
{
	my $flow = new_flow('added', capture => $capture);
	my @tables = qw(ignored kept logged);
	on_each($flow, 'CREATE TABLE t (n int); INSERT INTO t VALUES (1), (1), (1), (2), (3), (4)', @tables);
	$flow->source->sql('CREATE TABLE many AS SELECT n % 2000 AS n FROM generate_series(1, 6000) n');
	$flow->target->sql('CREATE TABLE kept (n int); INSERT INTO kept VALUES (0)');
	$flow->add_table($_, on_delete => 'ignore') for qw(ignored many);
	$flow->add_table('logged', on_delete => 'ignore', write_mode => 'append');
	$flow->add_table('kept', on_existing_rows => 'keep')->start->sync;
	on_each($flow, 'DELETE FROM t WHERE n = 2 OR ctid = (SELECT min(ctid) FROM t)', @tables);
	on_each($flow->sync->pause, <<~'SQL', @tables);
		ALTER TABLE t ADD m int DEFAULT 7;
		UPDATE t SET n = 5 WHERE n = 3; INSERT INTO t VALUES (6); DELETE FROM t WHERE n IN (4, 6)
		SQL
	$flow->source->sql('ALTER TABLE many ADD id serial');
	holds($flow->resume, 'TABLE ignored', '(1,7) (1,7) (1,) (2,) (4,) (5,7) (6,7)', 'a new column fills the rows');
	holds($flow, 'TABLE kept', '(0,) (1,7) (1,7) (5,7)', 'also beside kept ones, and deletes are followed');
	holds($flow, q{SELECT m, sum(CASE change_type WHEN 'D' THEN -1 ELSE 1 END) FROM logged WHERE n = 1 GROUP BY m},
		'(7,2) (,1)', 'append takes the former rows back');
	$flow->converges('so do rows that spill', [ ('TABLE many') x 2 ]);

	$flow->call('alter_table', source_table => 'kept', projection => 'n, m, n + m AS total')->sync;
	$flow->call('alter_table', source_table => 'kept', projection => 'n, m, n + m AS total, -n AS less');
	holds($flow, 'TABLE kept', '(0,,,) (1,7,8,-1) (1,7,8,-1) (5,7,12,-5)', 'a projection adds columns likewise');

	$flow->target->sql('ALTER TABLE many DROP id');
	$flow->converges('and so is one restored that was dropped on the target', [ ('SELECT n FROM many') x 2 ]);

	$flow->call('stop_flow')->wait_for_state('stopped');
	$flow->source->sql('INSERT INTO ignored VALUES (2, 8)');
	holds($flow->start, 'SELECT * FROM ignored WHERE n = 2', '(2,8) (2,)', 'a later row is not taken for a retained one');
	return $flow->finish;
}

sub test_rewritten_column ($capture)
{
	my $flow = new_flow('rewritten', capture => $capture);
	$flow->source->sql('CREATE TABLE t (id int, n int); INSERT INTO t VALUES (1, 10), (2, 20), (3, 30)');
	$flow->add_table('t', on_delete => 'ignore')->start->sync->source->sql('DELETE FROM t WHERE id = 1');
	$flow->sync->source->sql('ALTER TABLE t ALTER n TYPE bigint; INSERT INTO t VALUES (4, 40)');
	holds($flow, 'TABLE t', '(1,10) (2,20) (3,30) (4,40)', 'a wider type changes no row');

	$flow->source->sql('ALTER TABLE t ALTER n TYPE bigint USING n + 1');
	$flow->fails_with($TWICE, 'new values stop a table without a key');
	$flow->target->sql('UPDATE t SET n = n + 1');
	holds($flow->resume, 'TABLE t', '(1,11) (2,21) (3,31) (4,41)', 'until the target has them too');

	$flow->call('alter_table', source_table => 't', projection => 'id, n * 2 AS n');
	$flow->fails_with($TWICE, 'so does a projection');
	$flow->call('alter_table', source_table => 't', key => '{id}');
	holds($flow, 'TABLE t', '(1,11) (2,42) (3,62) (4,82)', 'until there is a key');

	$flow->source->sql('ALTER TABLE t ALTER id TYPE int USING id - 1');
	$flow->fails_with($TWICE, 'and new values of the key');
	$flow->call('alter_table', source_table => 't', projection => 'id + 1 AS id, n * 2 AS n');
	holds($flow, 'TABLE t', '(1,11) (2,42) (3,62) (4,82)', 'until a projection gives the former');
	return $flow->finish;
}

sub test_replaced_column ()
{
	my $flow = new_flow('replaced');
	$flow->source->sql('CREATE TABLE t AS SELECT 1 AS n, a, -a AS b FROM generate_series(1, 2) a');
	$flow->add_table('t', on_delete => 'ignore', projection => 'n, a')->start->sync;
	$flow->call('alter_table', source_table => 't', projection => 'n, b');
	$flow->fails_with($TWICE, 'rows that differ in a column that is no longer fed are not filled at random');
	$flow->call('alter_table', source_table => 't', target_table => 'anew');
	holds($flow, 'TABLE anew', '(1,-2) (1,-1)', 'another target gets them');
	return $flow->finish;
}

for my $capture (captures())
{
	$_->($capture) for \&test_added_column, \&test_rewritten_column;
}
test_replaced_column();
done_testing();
