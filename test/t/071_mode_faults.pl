# The write modes keep each version once through crashes, and obey their rules when reconciled.
use v5.36;
use Replication::Test;
use Test::More;

my ($source_server, $target_server) = start_servers(target => 'replication.window_memory = 64kB');

my @MODES = qw(soft_delete append history);
my @PRESENT = (
	[ 'TABLE soft_delete', q{SELECT id, n FROM soft_delete WHERE change_type <> 'D'} ],
	[ 'TABLE history', 'SELECT id, n FROM history WHERE valid_to IS NULL' ],
	[
		'TABLE append',
		q{SELECT id, n FROM (SELECT DISTINCT ON (id) * FROM append ORDER BY id, change_seq DESC) a
		  WHERE change_type <> 'D'}
	]
);

sub on_each ($sql)
{
	return join '', map { "$sql;\n" =~ s/\bt\b/$_/gr } @MODES;
}

sub counts ($flow, $function)
{
	return $flow->target->sql(
		q{SELECT string_agg(concat(missing, extra, different), ' ') FROM } . $flow->call_text($function));
}

sub wait_for_versions ($flow)
{
	my $before = $flow->target->sql('SELECT count(*) FROM append');
	return $flow->wait_until('new versions', sub { $flow->target->sql('SELECT count(*) FROM append') > $before + 50 });
}

# Each update counts its row's versions, so a lost or repeated one shows.
sub test_crashes ($flow)
{
	my $script = "\\set id random(1, 20)\nBEGIN;\n" . on_each('UPDATE t SET n = n + 1 WHERE id = :id') . 'COMMIT;';
	my $writers = $flow->source->start_writers($script, qw(--client 3 --rate 200));
	wait_for_versions($flow->start->sync);
	$target_server->crash_and_restart;
	wait_for_versions($flow);
	$flow->is(counts($flow, 'repair'), '000 000 000', 'a repair under live writes finds nothing');
	$writers->abandon;
	$source_server->crash_and_restart;
	$writers->start;
	wait_for_versions($flow->sync);
	$writers->stop;

	$flow->converges('the present rows are right after crashes', @PRESENT);
	$flow->is($flow->target->sql(<<~'SQL'), 0, 'append has each version once, in order');
		SELECT count(*) FROM (SELECT n - lag(n) OVER (PARTITION BY id ORDER BY change_seq) FROM append) s (step)
		WHERE step <> 1
		SQL
	$flow->is($flow->target->sql(<<~'SQL'), 0, 'history has each version once, with no gap or overlap');
		SELECT count(*) FROM (SELECT *, lead(n) OVER w AS next_n, lead(valid_from) OVER w AS next_from FROM history
			WINDOW w AS (PARTITION BY id ORDER BY n)) s
		WHERE next_n <> n + 1 OR valid_to IS DISTINCT FROM next_from OR valid_to <= valid_from
		SQL
	return;
}

sub test_large_reload ($flow)
{
	my $versions = 'SELECT (SELECT count(*) FROM append) + (SELECT count(*) FROM history)';
	my $before = $flow->target->sql($versions);
	$flow->source->sql(on_each(<<~'SQL'));
		BEGIN; CREATE TEMP TABLE staged ON COMMIT DROP AS TABLE t; TRUNCATE t;
		INSERT INTO t SELECT id, n + (id = 100)::int FROM staged; COMMIT
		SQL
	$flow->converges('a reload that spills', @PRESENT);
	$flow->is($flow->target->sql($versions) - $before, 2, 'adds a version for the changed row alone');
	return;
}

sub test_repair ($flow)
{
	$flow->target->sql(
		on_each('DELETE FROM t WHERE id = 50; UPDATE t SET n = -1 WHERE id = 51; INSERT INTO t (id, n) VALUES (0, 0)')
		  . q{UPDATE append SET change_type = 'I', change_seq = 0 WHERE id = 0});
	$flow->is(counts($flow, 'verify'), '111 111 111', 'verify finds what was done by hand');
	$flow->is(counts($flow, 'repair'), '111 111 111', 'repair counts the same');
	$flow->converges('and puts it right', @PRESENT);
	return;
}

sub test_gap ($flow)
{
	$flow->call('stop_flow')->wait_for_state('stopped');
	$flow->source->sql(on_each('DELETE FROM t WHERE id = 60; UPDATE t SET n = 7 WHERE id = 61'));
	$flow->start->converges('a start after a stop reconciles', @PRESENT);
	$flow->is($flow->target->sql(<<~'SQL'), 'D U|L D L U|f f t', 'by marking and closing, not by deleting');
		SELECT (SELECT string_agg(change_type, ' ' ORDER BY id) FROM soft_delete WHERE id IN (60, 61)),
			(SELECT string_agg(change_type, ' ' ORDER BY id, change_seq) FROM append WHERE id IN (60, 61)),
			(SELECT string_agg(concat(valid_to IS NULL), ' ' ORDER BY id, valid_from) FROM history WHERE id IN (60, 61))
		SQL
	return;
}

sub test_ddl_in_backlog ($capture)
{
	my $flow = new_flow('archives', capture => $capture);
	my $on_both = sub ($sql) { $flow->source->sql(join '', map { "$sql;" =~ s/\bt\b/$_/gr } qw(marked kept)) };
	$on_both->('CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 0)');
	$flow->add_table('kept', on_delete => 'ignore');
	$flow->add_table('marked', write_mode => 'soft_delete', partition_by => 'HASH (n, 1)')->start->sync->pause;
	$on_both->(<<~'SQL');
		INSERT INTO t VALUES (2, 0); UPDATE t SET n = 5; DELETE FROM t; ALTER TABLE t ADD m int DEFAULT 7;
		INSERT INTO t VALUES (3, 3), (4, 4), (5, 5); DELETE FROM t WHERE id = 3
		SQL
	my $rows = q{SELECT string_agg(id || ':' || n, ' ' ORDER BY id) FROM};
	$flow->resume->sync;
	$flow->is($flow->target->sql("$rows $_"), '1:5 2:5 3:3 4:4 5:5', "rows that came and went around DDL are $_")
	  for qw(marked kept);

	$flow->pause->source->sql(
		'ALTER TABLE kept ADD o int; UPDATE kept SET n = 99999; ALTER TABLE kept ALTER n TYPE int2 USING 1');
	$flow->resume->converges('a reconcile stands for values that a new type refuses',
		[ ('SELECT id, n FROM kept WHERE id > 3') x 2 ]);

	$flow->source->sql('ALTER TABLE marked DROP CONSTRAINT marked_pkey, ADD k serial PRIMARY KEY');
	$flow->fails_with(qr/key column "k" .* null values/, 'rows that lack the new key cannot be marked');
	$flow->call('alter_table', source_table => 'marked', key => '{id}');
	$flow->converges('the former key works', [ 'TABLE marked', q{SELECT id, n, m, k FROM marked WHERE change_type <> 'D'} ]);
	return $flow->finish;
}

sub test_bad_version ($capture)
{
	my $flow = new_flow('bad_version', capture => $capture, write_mode => 'append');
	$flow->source->sql('CREATE TABLE t (id int PRIMARY KEY, n int)');
	$flow->add_table('t', projection => 'id, 6 / n AS share')->start->sync;
	$flow->source->sql('INSERT INTO t VALUES (1, 0); UPDATE t SET n = 2');
	$flow->fails_with(qr/division by zero/, 'a bad version stops an archive');
	$flow->like($flow->status('remedy'), qr/comes again even if/, 'which the source cannot mend');
	$flow->call('alter_table', source_table => 't', projection => 'id, 6 / nullif(n, 0) AS share')->resume->sync;
	$flow->is($flow->target->sql('SELECT array_agg(share ORDER BY change_seq) FROM t'), '{NULL,3}', 'but a projection can');
	return $flow->finish;
}

for my $capture (captures())
{
	test_ddl_in_backlog($capture);
	test_bad_version($capture);

	my $flow = new_flow('versions', capture => $capture);
	$flow->source->sql(
		on_each('CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t SELECT generate_series(1, 3000), 0'));
	$flow->add_table("public.$_", write_mode => $_) for @MODES;
	test_crashes($flow);
	test_large_reload($flow);
	test_repair($flow);
	test_gap($flow);
	$flow->finish;
}
done_testing();
